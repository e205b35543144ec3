"""Synthetic clips, in which a person is a bright rectangle, and a detector for them."""

from fractions import Fraction

import av
import cv2
import numpy as np

from agfreid.datasets.tracklet_table import read_tracklet_table

HEIGHT, WIDTH = 96, 160
PERSON_WIDTH, PERSON_HEIGHT = 20, 56


def get_box(frame_index, speed=2):
    left = 10 + speed * frame_index
    return left, 20, left + PERSON_WIDTH, 20 + PERSON_HEIGHT


def draw_frame(boxes=(), is_infrared=False):
    """Return an RGB frame. The upper half of a person is brighter than the lower half."""
    frame = np.full((HEIGHT, WIDTH, 3), (40, 80, 20), np.uint8)
    for x1, y1, x2, y2 in boxes:
        frame[y1:y2, x1:x2] = (200, 170, 140)
        frame[y1 : (y1 + y2) // 2, x1:x2] = (230, 245, 200)
    return frame[..., [1, 1, 1]] - np.uint8([2, 0, 3]) if is_infrared else frame


def draw_walk(frame_count=50, first_infrared_index=None):
    return [
        draw_frame([get_box(index)], first_infrared_index is not None and index >= first_infrared_index)
        for index in range(frame_count)
    ]


def write_video(
    path, frames, times=None, *, codec="libx264", encoder_options=None, audio_seconds=0, configure=None, **options
):
    """Encode `frames` at 25 frames per second, or at `times` in seconds. `configure` receives container and stream."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as container:
        quality = {"preset": "ultrafast", "crf": "12"} if codec == "libx264" else {"qmax": "2"}
        stream = container.add_stream(codec, 25, encoder_options or {"g": "10", **quality})
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        if times is not None:
            stream.time_base = stream.cctx.time_base = Fraction(1, 1000)
        if configure:
            configure(container, stream)
        if audio_seconds:
            write_audio(container, audio_seconds)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            frame.pts = index if times is None else round(1000 * times[index])
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_audio(container, seconds):
    stream = container.add_stream("aac", 8000, layout="mono")
    frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * seconds), np.float32), "fltp", "mono")
    frame.sample_rate = 8000
    frame.pts = 0
    container.mux([*stream.encode(frame), *stream.encode()])


def detect_rectangles(frames):
    results = []
    for frame in frames:
        _, _, statistics, _ = cv2.connectedComponentsWithStats((frame[..., 1] > 125).astype(np.uint8))
        results.append(np.array([(x, y, x + w, y + h, 0.9) for x, y, w, h, _ in statistics[1:]]))
    return results


def read_rows(output_directory):
    """Return the table's rows, after asserting that they are exactly the dataset's files."""
    rows = list(read_tracklet_table(output_directory / "tracklets.csv"))
    files = [path.relative_to(output_directory).as_posix() for path in output_directory.rglob("*.jpg")]
    assert sorted(row.path for row in rows) == sorted(files)
    return rows


def write_footage(directory):
    """Write two cameras' recordings, in which four people pass by day and again by night. Return a crop of each."""
    stripes = np.random.default_rng(0).integers(150, 256, (4, 7, 1, 3), np.uint8).repeat(PERSON_HEIGHT // 7, 1)
    frames = []
    for is_infrared in (False, True):
        for person in stripes:
            for index in range(6):
                frames.append(draw_frame(is_infrared=is_infrared))
                x1, y1, x2, y2 = get_box(index, speed=5)
                frames[-1][y1:y2, x1:x2] = person[..., 1:2] if is_infrared else person
            frames.append(draw_frame(is_infrared=is_infrared))
    times = [index // 7 * 4 + index % 7 / 5 for index in range(len(frames))]  # A person every 4 seconds.
    for name in ("gate_20260111_171600.mp4", "yard_20260111_172000.mp4"):
        write_video(directory / name, frames, times)
    return stripes.repeat(PERSON_WIDTH, 2)
