import av
import numpy as np
import pytest
import torch

from agfreid.video.hub_detector import HubDetector
from tests.video.clips import HEIGHT, WIDTH, draw_frame, read_rows


def save_tiny_detector(directory, labels):
    """Save a random model of the default detector's architecture, whose second class scores high everywhere."""
    import transformers

    torch.manual_seed(0)
    backbone = transformers.RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, layer_type="basic", out_indices=[2, 3, 4]
    )
    widths = dict.fromkeys(("encoder_hidden_dim", "encoder_ffn_dim", "d_model", "decoder_ffn_dim"), 32)
    config = transformers.RTDetrV2Config(
        backbone_config=backbone,
        encoder_in_channels=[8] * 3,
        decoder_in_channels=[32] * 3,
        decoder_layers=2,
        num_queries=10,
        id2label=dict(enumerate(labels)),
        **widths,
    )
    model = transformers.RTDetrV2ForObjectDetection(config)
    for head in model.class_embed:
        torch.nn.init.zeros_(head.weight)
        head.bias.data = torch.tensor([0.0, 2.0])
    model.save_pretrained(directory)
    transformers.RTDetrImageProcessor(size={"height": 64, "width": 64}).save_pretrained(directory)
    return str(directory)


@pytest.mark.slow
def test_default_architecture_returns_the_person_class_in_frame_pixels(tmp_path):
    detector = HubDetector(save_tiny_detector(tmp_path, ["car", "Person"]), "cpu")
    frame = draw_frame()
    small, large = detector([frame, frame.repeat(2, 0).repeat(2, 1)])
    assert small[:, 4] == pytest.approx([1 / (1 + np.exp(-2))] * len(small))
    centers = (small[:, :2] + small[:, 2:4]) / 2
    assert len(centers) and (centers > 0).all() and (centers < (WIDTH, HEIGHT)).all()
    assert large[:, :4] == pytest.approx(2 * small[:, :4], abs=0.01)


@pytest.mark.slow
def test_unusable_detector_ends_the_job(tmp_path, walk_path, run_cli_expecting_error):
    command = ("extract-tracklets", walk_path, tmp_path / "out", "--detector")
    assert "no class named person" in run_cli_expecting_error(*command, save_tiny_detector(tmp_path / "a", "xy"))
    assert "Cannot load the detector" in run_cli_expecting_error(*command, walk_path.parent)


@pytest.mark.slow
def test_detr_finds_the_man_on_the_stairs_and_is_not_run_twice(shared, tmp_path, run_cli, monkeypatch):
    path = shared / "data/m3svd_video/0111_1716_infrared.mp4"
    command = ("extract-tracklets", path, tmp_path / "out", "--detector", "facebook/detr-resnet-50", "--sample-rate", 1)
    run_cli(*command)
    rows = read_rows(tmp_path / "out")
    assert {str(row.modality) for row in rows} == {"infrared"}
    largest = max(rows, key=lambda row: row.box[3] - row.box[1])
    assert sum(row.tracklet_id == largest.tracklet_id for row in rows) >= 3
    with av.open(str(path)) as container:
        frame = list(container.decode(video=0))[largest.frame_index].to_ndarray(format="gray")
    x1, y1, x2, y2 = map(int, largest.box)
    assert np.percentile(frame[y1:y2, x1:x2], 90) > np.percentile(frame, 90) + 20  # A body is warm.
    monkeypatch.delattr(HubDetector, "__call__")
    run_cli(*command, "--camera", "stairs", "--overwrite")
    assert [(row.camera, row.box) for row in read_rows(tmp_path / "out")] == [("stairs", row.box) for row in rows]
