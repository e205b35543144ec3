"""The state that `extract-tracklets` keeps in a dataset, as paths relative to the dataset's directory."""

from pathlib import Path

STATE_DIRECTORY = Path(".extraction")
LOCK_PATH = STATE_DIRECTORY / "lock"  # Held by whichever command may rewrite tracklets.csv.
DETECTION_DIRECTORY = STATE_DIRECTORY / "detections"  # Has the box of every person in every sampled frame.
