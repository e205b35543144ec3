"""Running a detector on as few frames as possible: not on an unchanged scene, and not again after an interruption."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path

import cv2
import numpy as np

from agfreid.utils.errors import UserError
from agfreid.video.sampling import TIME_TOLERANCE, SampledFrame

# Maps uint8 RGB frames (height, width, 3) to one array (n, 5) each: x1, y1, x2, y2 in pixels, and a score in [0, 1].
Detector = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]

CELL_SIZE = 8  # Pixels. Averaging over a cell removes sensor noise, and keeps the smallest usable person.
MAX_CELL_CHANGE = 6  # 8-bit levels.
MAX_REUSE_SECONDS = 2.0


def mark_changed_frames(frames: Iterable[SampledFrame]) -> Iterator[tuple[SampledFrame, bool]]:
    """Yield each frame, and whether it needs detection because it differs from the last frame that did."""
    reference_cells: np.ndarray = np.empty(0, np.uint8)
    reference_time = 0.0
    for frame in frames:
        row_count, column_count = (max(1, side // CELL_SIZE) for side in frame.pixels.shape[:2])
        whole_cells = frame.pixels[: row_count * CELL_SIZE, : column_count * CELL_SIZE]  # OpenCV's fast path.
        cells = cv2.resize(whole_cells, (column_count, row_count), interpolation=cv2.INTER_AREA)
        is_changed = bool(
            cells.shape != reference_cells.shape
            or frame.time - reference_time > MAX_REUSE_SECONDS - TIME_TOLERANCE
            or cv2.absdiff(cells, reference_cells).max() > MAX_CELL_CHANGE
        )
        if is_changed:
            reference_cells, reference_time = cells, frame.time
        yield frame, is_changed


def detect_people(
    marked_frames: Iterable[tuple[SampledFrame, bool]], detector: Detector, batch_size: int, journal_path: Path
) -> Iterator[tuple[SampledFrame, np.ndarray]]:
    """Yield each frame of `mark_changed_frames` with its (n, 5) detections.

    Detections are appended to `journal_path`, and those that it already holds are replayed.
    """
    journal_path.touch()
    detections = np.empty((0, 5))
    # Unbuffered, so that a kill loses one batch at most.
    with journal_path.open("rb") as old_lines, journal_path.open("ab", buffering=0) as journal:
        for batch in batched(marked_frames, batch_size, strict=False):
            changed_frames = [frame for frame, is_changed in batch if is_changed]
            detections_by_index = {}
            for frame in changed_frames:
                if old_lines.closed:
                    break
                offset = old_lines.tell()
                if (replayed := _parse_journal_line(old_lines.readline(), frame.frame_index)) is None:
                    journal.truncate(offset)
                    old_lines.close()
                else:
                    detections_by_index[frame.frame_index] = replayed
            if new_frames := changed_frames[len(detections_by_index) :]:
                for frame, output in zip(new_frames, _run_detector(detector, new_frames), strict=True):
                    boxes = detections_by_index[frame.frame_index] = _validate_detections(output)
                    journal.write(f"{json.dumps([frame.frame_index, boxes.tolist()])}\n".encode())
            for frame, _ in batch:
                detections = detections_by_index.get(frame.frame_index, detections)
                yield frame, detections


def _run_detector(detector: Detector, frames: list[SampledFrame]) -> Sequence[np.ndarray]:
    try:
        return detector([frame.pixels for frame in frames])
    except OSError as error:  # The callers would report it as a failure to write the dataset.
        raise RuntimeError(f"The detector failed at frame index {frames[0].frame_index}.") from error


def _parse_journal_line(line: bytes, expected_frame_index: int) -> np.ndarray | None:
    try:
        frame_index, boxes = json.loads(line)
        detections = np.array(boxes, float).reshape(-1, 5)
    except ValueError, TypeError:
        return None
    return detections if frame_index == expected_frame_index and line.endswith(b"\n") else None


def _validate_detections(output: np.ndarray) -> np.ndarray:
    boxes = np.asarray(output, float)
    if boxes.size and boxes.shape[1:] != (5,):
        raise UserError(f"The detector must return (n, 5) arrays of x1, y1, x2, y2 and score; got shape {boxes.shape}.")
    boxes = boxes.reshape(-1, 5).round(3)  # Keeps the journal small.
    return boxes[np.isfinite(boxes).all(1) & (boxes[:, 2:4] > boxes[:, :2]).all(1)]
