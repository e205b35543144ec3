import json
import sys
from collections import Counter

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest

import agfreid
from agfreid.datasets.images import list_images, read_image, resize_image
from agfreid.datasets.modality_detection import detect_modality
from agfreid.deploy import export
from agfreid.structures.modality import Modality
from tests.models.releases import write_release
from tests.tiny import CONFIGS


def assert_onnx_matches_pytorch(checkpoint, onnx_path, image_directory):
    model = agfreid.load_model(checkpoint, "cpu")
    session = onnxruntime.InferenceSession(onnx_path)
    assert session.get_modelmeta().custom_metadata_map["fingerprint"] == model.fingerprint
    for batch_size, size in [(1, model.size), (5, (301, 97)), (2, (23, 200))]:
        images = [resize_image(read_image(path), size) for path in list_images(image_directory)[:batch_size]]
        for modality in Modality:
            (features,) = session.run(None, {"images": np.stack(images), "infrared": np.array(bool(modality))})
            np.testing.assert_allclose(features, model.embed(images, modality, color_order="rgb"), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "method",
    [
        pytest.param("agf", marks=pytest.mark.slow),  # test_docs.py exports the demo's AGF model.
        "aligngan",
        "agw",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("jsia", "caj", "deen", "dns", "saai", "pmt", "vit")),
    ],
)
def test_onnx_runtime_agrees_at_any_batch_and_image_size(method, get_trained_run, synthetic_root, run_cli, tmp_path):
    checkpoint = get_trained_run(method) / "final.pth"
    run_cli("export", checkpoint, tmp_path / "model.onnx")
    assert_onnx_matches_pytorch(checkpoint, tmp_path / "model.onnx", synthetic_root / "cam1")


def make_tracker_input(images, input_format):
    """Convert RGB crops with OpenCV, independently of the exporter's own conversion."""
    if input_format == "bgr255":
        return cv2.dnn.blobFromImages(images, swapRB=True)
    values = cv2.dnn.blobFromImages(images, 1 / 255)
    mean, std = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).reshape(2, 3, 1, 1)
    return (values - mean) / std if input_format == "imagenet" else values


def make_mixed_crops(image_path, size):
    """Return a color crop, gray crops with a color cast, and crops on both sides of the detector's threshold."""
    color = resize_image(read_image(image_path), size)
    gray = color[..., :1].repeat(3, 2)
    crops = [color, *((gray + np.array(cast)).clip(0, 255).astype(np.uint8) for cast in [(-2, 0, -3), (40, 10, -40)])]
    for row_count in range(0, 14, 2):
        crops.append(gray.copy())
        crops[-1][:row_count] = (200, 30, 30)
    return crops


def assert_single_input_graph_matches_pytorch(model, onnx_path, crops, input_format, modality):
    onnx_model = onnx.load(onnx_path)
    onnx.checker.check_model(onnx_model, full_check=True)
    graph = onnx.shape_inference.infer_shapes(onnx_model).graph
    assert {node.domain for node in graph.node} == {""}
    assert not {"If", "Loop"} & {node.op_type for node in graph.node}
    assert onnx.TensorProto.DOUBLE not in {value.type.tensor_type.elem_type for value in graph.value_info}
    session = onnxruntime.InferenceSession(onnx_path)
    assert [(value.name, value.type, value.shape) for value in (*session.get_inputs(), *session.get_outputs())] == [
        ("images", "tensor(float)", ["batch", 3, *model.size]),
        ("features", "tensor(float)", ["batch", model.width]),
    ]
    network = cv2.dnn.readNetFromONNX(str(onnx_path))
    for batch in (crops, crops[1:2], crops[:4]):
        images = make_tracker_input(batch, input_format)
        expected = model.embed(batch, modality, color_order="rgb")
        np.testing.assert_allclose(session.run(None, {"images": images})[0], expected, rtol=0, atol=1e-4)
        network.setInput(images)
        np.testing.assert_allclose(network.forward(), expected, rtol=0, atol=1e-4)
    return Counter(node.op_type for node in graph.node)


def test_two_stream_graph_detects_modality_and_runs_shared_layers_once(
    get_trained_run, synthetic_root, run_cli, tmp_path
):
    model = agfreid.load_model(get_trained_run("agw") / "final.pth", "cpu")
    crops = make_mixed_crops(synthetic_root / "cam1/0001/0001.jpg", model.size)
    assert {detect_modality(crop) for crop in crops[3:]} == set(Modality)
    visible, infrared = (model.embed(crops, modality, color_order="rgb") for modality in Modality)
    assert np.abs(visible - infrared).max(1).min() > 2e-4  # A wrong decision exceeds the tolerance.

    operator_counts = {}
    for input_format, modality in [("imagenet", "auto"), ("unit", "infrared")]:
        path = tmp_path / f"{modality}.onnx"
        run_cli("export", model.path, path, "--input-format", input_format, "--modality", modality)
        operator_counts[modality] = assert_single_input_graph_matches_pytorch(
            model, path, crops, input_format, modality
        )
    assert operator_counts["auto"]["Conv"] == operator_counts["infrared"]["Conv"] + 1  # The second stem.


@pytest.mark.parametrize(
    "method", [name if name == "pmt" else pytest.param(name, marks=pytest.mark.slow) for name in CONFIGS]
)
def test_single_input_graph_agrees_in_onnx_runtime_and_opencv(
    method, get_trained_run, synthetic_root, run_cli, tmp_path
):
    model = agfreid.load_model(get_trained_run(method) / "final.pth", "cpu")
    path = tmp_path / "model.onnx"
    run_cli("export", model.path, path, "--input-format", "bgr255")
    crops = make_mixed_crops(synthetic_root / "cam1/0001/0001.jpg", model.size)
    operator_counts = assert_single_input_graph_matches_pytorch(model, path, crops, "bgr255", "auto")
    if method in ("pmt", "vit"):  # Single-stream: no detector, and one copy of each weight.
        assert "Where" not in operator_counts
        weights = [(tuple(tensor.dims), tensor.raw_data) for tensor in onnx.load(path).graph.initializer]
        assert len(set(weights)) == len(weights)


def test_failed_export_writes_no_file(get_trained_run, run_cli_expecting_error, tmp_path, monkeypatch):
    checkpoint = get_trained_run("pmt") / "final.pth"
    message = run_cli_expecting_error("export", checkpoint, tmp_path / "model.onnx", "--modality", "visible")
    assert "--modality visible needs --input-format" in message
    assert "must end in .onnx" in run_cli_expecting_error("export", checkpoint, tmp_path / "model.pth")
    monkeypatch.setattr(
        export, "resize_images", lambda images, size, interpolation: images.new_zeros(images.size(0), 3, *size)
    )
    assert "was not written" in run_cli_expecting_error("export", checkpoint, tmp_path / "model.onnx")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "pip install '.[onnx]'" in run_cli_expecting_error("export", checkpoint, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_converted_agw_release_supports_index_search_and_export(shared, synthetic_root, run_cli, tmp_path):
    checkpoint = tmp_path / "agw.pth"
    gallery = tmp_path / "gallery"
    result_path = tmp_path / "result.json"
    run_cli("convert-checkpoint", "agw", write_release(shared, "agw", tmp_path), checkpoint)
    run_cli(
        "index",
        checkpoint,
        synthetic_root / "cam1/0001",
        synthetic_root / "cam1/0002",
        gallery,
        "--modality",
        "visible",
    )
    run_cli("search", gallery, synthetic_root / "cam3/0001/0001.jpg", "--modality", "infrared", "--out", result_path)
    run_cli("export", checkpoint, tmp_path / "agw.onnx")
    assert_onnx_matches_pytorch(checkpoint, tmp_path / "agw.onnx", synthetic_root / "cam1")

    session = onnxruntime.InferenceSession(tmp_path / "agw.onnx")
    first_match = json.loads(result_path.read_text())["matches"][0]
    query, match = (
        session.run(None, {"images": read_image(path)[None], "infrared": np.array(infrared)})[0][0]
        for path, infrared in [(synthetic_root / "cam3/0001/0001.jpg", True), (first_match["path"], False)]
    )
    assert query @ match == pytest.approx(first_match["similarity"], abs=1e-4)
