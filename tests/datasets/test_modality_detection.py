import cv2
import numpy as np
import pytest
import torch

import agfreid
from agfreid.datasets.images import list_images, read_image
from agfreid.datasets.modality_detection import compute_colored_fraction, detect_modality
from agfreid.structures.modality import Modality

GRAY = np.random.default_rng(0).integers(0, 256, (128, 64, 1)).repeat(3, 2)
COLOR = np.random.default_rng(1).integers(0, 256, (128, 64, 3), np.uint8)


def add_offset(image, offset):
    return (image + offset).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("color_cast", [(0, 0, 0), (-2, 0, -3), (8, 0, -6)])
@pytest.mark.parametrize("contrast", [1, 4])
def test_gray_image_with_color_cast_and_clipping_is_infrared(color_cast, contrast):
    assert detect_modality(add_offset((GRAY - 128) * contrast + 128, color_cast)) is Modality.INFRARED


def test_colored_timestamp_does_not_make_a_frame_visible():
    frame = cv2.resize(add_offset(GRAY, (-2, 0, -3)), (640, 360))
    cv2.putText(frame, "2026-01-11 17:16:00", (10, 40), cv2.FONT_HERSHEY_SIMPLEX, 1.2, (255, 255, 0), 3)
    assert detect_modality(cv2.imdecode(cv2.imencode(".jpg", frame)[1], cv2.IMREAD_COLOR)) is Modality.INFRARED


@pytest.mark.parametrize("offset", [np.random.default_rng(2).integers(-3, 4, GRAY.shape), (40, 10, -40)])
def test_weak_varying_chroma_and_strong_uniform_tint_are_visible(offset):
    assert detect_modality(add_offset(GRAY, offset)) is Modality.VISIBLE


def test_colored_fraction_is_the_colored_area_in_numpy_and_torch():
    images = np.stack([GRAY, GRAY]).transpose(0, 3, 1, 2).astype(np.float32)
    images[1, :, :32] = np.array([255, 0, 0]).reshape(3, 1, 1)
    assert compute_colored_fraction(images) == pytest.approx([0, 0.25])
    assert compute_colored_fraction(torch.from_numpy(images)).tolist() == pytest.approx([0, 0.25])


@pytest.mark.parametrize(
    ("directory", "expected"),
    [
        ("m3svd_regdb/Thermal", Modality.INFRARED),
        ("m3svd_regdb/Visible", Modality.VISIBLE),
        *((f"ward_ir/cam{camera}", Modality.VISIBLE) for camera in (1, 2, 4, 5)),
    ],
)
def test_real_crops(shared, directory, expected):
    assert {detect_modality(read_image(path)) for path in list_images(shared / "data" / directory)} == {expected}


def test_embed_detects_each_image_and_keeps_the_order(get_trained_run):
    model = agfreid.load_model(get_trained_run("agw") / "final.pth", "cpu")
    model.batch_size = 3
    modalities = ["infrared", "visible", "infrared", "visible", "visible", "visible", "infrared"]
    sources = {"infrared": GRAY.astype(np.uint8), "visible": COLOR}
    images = [np.roll(sources[modality], 9 * index, 0) for index, modality in enumerate(modalities)]
    stated = {modality: model.embed(images, modality, color_order="rgb") for modality in sources}
    assert np.abs(stated["visible"] - stated["infrared"]).max(1).min() > 1e-4
    expected = [stated[modality][index] for index, modality in enumerate(modalities)]
    np.testing.assert_allclose(model.embed(iter(images), color_order="rgb"), expected, atol=1e-5)
