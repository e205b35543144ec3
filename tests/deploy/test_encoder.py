import numpy as np
import pytest

import agfreid

FRAME = np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8)


@pytest.fixture(scope="module")
def model(get_trained_run):
    return agfreid.load_model(get_trained_run("agw") / "final.pth", "cpu")


def test_boxes_are_clipped_and_degenerate_boxes_give_zeros(model):
    boxes = [
        [10, 5, 40, 80],
        [30, 30, 30, 60],
        [-20.5, -3, 30.2, 1e30],
        [50, 60, 40, 20],
        [130, 10, 160, 50],
        [-30, 10, -5, 50],
        [7.2, 8.2, 7.4, 8.4],
        [np.nan, 0, 30, 60],
        [0, 0, np.inf, 60],
    ]
    expected = np.zeros((len(boxes), model.width), np.float32)
    expected[[0, 2, 6]] = model.embed(
        [FRAME[5:80, 10:40], FRAME[:, :31], FRAME[8:9, 7:8]], "visible", color_order="bgr"
    )
    encoder = agfreid.BoxEncoder(model)
    np.testing.assert_array_equal(encoder(FRAME, boxes), expected, strict=True)
    np.testing.assert_array_equal(encoder(FRAME, boxes[3:6]), expected[3:6], strict=True)
    for no_boxes in ([], np.empty((0, 4)), np.empty((0, 6))):
        np.testing.assert_array_equal(encoder(FRAME, no_boxes), expected[:0], strict=True)


def test_modality_is_that_of_the_frame_unless_stated(model):
    gray_frame = FRAME[..., :1].repeat(3, 2)
    color_frame = np.concatenate([gray_frame, FRAME], axis=1)
    visible, infrared = (model.embed(gray_frame, name, color_order="bgr") for name in ("visible", "infrared"))
    assert not np.array_equal(visible, infrared)
    boxes = [[0, 0, 120, 90]]
    np.testing.assert_array_equal(agfreid.BoxEncoder(model)(color_frame, boxes), visible)
    np.testing.assert_array_equal(agfreid.BoxEncoder(model)(gray_frame[..., 0], boxes), infrared)
    np.testing.assert_array_equal(agfreid.BoxEncoder(model, "infrared")(color_frame, boxes), infrared)
    np.testing.assert_array_equal(agfreid.BoxEncoder(model, "visible")(gray_frame, boxes), visible)


@pytest.mark.parametrize(
    ("frame", "boxes", "message"),
    [
        (None, [], "got NoneType"),
        (FRAME / 255, [], "float64 image"),
        (FRAME, [0, 0, 9, 9], r"got \(4,\)"),
        (FRAME, np.ones((2, 6)), r"got \(2, 6\)"),
        (FRAME, [[0, 0, 9, 9], [1]], "array of numbers"),
    ],
)
def test_invalid_input_is_rejected(model, frame, boxes, message):
    with pytest.raises(agfreid.UserError, match=message):
        agfreid.BoxEncoder(model)(frame, boxes)


def test_checkpoint_path_is_rejected_as_a_model():
    with pytest.raises(agfreid.UserError, match="load_model"):
        agfreid.BoxEncoder("final.pth")
