"""The options that determine what is extracted from a video."""

import math
from dataclasses import dataclass
from datetime import datetime, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from agfreid.datasets.modality_detection import AUTO, parse_modality_option
from agfreid.utils.errors import UserError
from agfreid.video.file_names import localize_time

DEFAULT_DETECTOR = "PekingU/rtdetr_v2_r18vd"
DEFAULT_MIN_SCORE = 0.5


@dataclass(frozen=True)
class Settings:
    """Each field is a flag of `extract-tracklets`, and is documented there."""

    modality: str = AUTO
    camera: str | None = None
    start_time: str | None = None
    timezone: str | None = None
    frame_rate: float | None = None
    sample_rate: float = 5.0
    max_crops: int = 8
    min_height: int = 48
    min_score: float | None = None  # None is the detector's default.
    person_class: int | None = None
    detector: str = DEFAULT_DETECTOR
    tracks: str | None = None  # The digest of the video's tracks file.

    def __post_init__(self) -> None:
        parse_modality_option(self.modality)
        self.parse_start_time()
        for name in ("frame_rate", "sample_rate", "max_crops", "min_height", "min_score"):
            check_positive(name, getattr(self, name))
        if self.min_score and self.min_score >= 1:
            raise UserError(f"--min-score must be between 0 and 1; got {self.min_score}.")
        if self.camera is not None and not self.camera.strip():
            raise UserError(f"--camera must be a non-empty name; got {self.camera!r}.")

    def parse_timezone(self) -> tzinfo | None:
        """Return the zone of times that have no offset. None is this machine's."""
        if self.timezone is None:
            return None
        try:
            if self.timezone.startswith(("+", "-")):
                return datetime.strptime(self.timezone, "%z").tzinfo
            return ZoneInfo(self.timezone)
        except (ZoneInfoNotFoundError, ValueError, OSError) as error:
            raise UserError(
                f"--timezone must be a name such as Europe/Berlin or an offset such as +01:00; got {self.timezone!r}."
            ) from error

    def parse_start_time(self) -> datetime | None:
        timezone = self.parse_timezone()
        try:
            return None if self.start_time is None else localize_time(datetime.fromisoformat(self.start_time), timezone)
        except (ValueError, OverflowError) as error:
            raise UserError(
                f"--start-time must be in ISO 8601, such as 2026-01-11T17:16:00+01:00; got {self.start_time!r}."
            ) from error


def format_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def check_positive(name: str, value: float | None) -> None:
    if value is not None and not 0 < value < math.inf:
        raise UserError(f"{format_flag(name)} must be a positive number; got {value}.")
