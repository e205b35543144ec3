"""Parsing the times of filters, retention and entries."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta

from agfreid.utils.errors import UserError

TimeLike = str | date | timedelta

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
DURATION_UNITS = {"s": "seconds", "min": "minutes", "h": "hours", "d": "days", "w": "weeks"}
DURATION_PATTERN = re.compile(rf"(\d+(?:\.\d+)?) ?({'|'.join(DURATION_UNITS)})")


def parse_time(value: TimeLike, name: str, is_upper_bound: bool = False) -> datetime:
    """Convert the argument `name` to a time with a UTC offset.

    Args:
        value: A date or a time, as an object or in ISO 8601, or an age, as a `timedelta` or a string such as "30d".
            A time without an offset is in this machine's time zone.
        name: The parameter, for error messages.
        is_upper_bound: Take the end of a date, and the later reading of a time that daylight saving repeats.
    """
    try:
        parsed = _parse_text(value.strip()) if isinstance(value, str) else value
        if isinstance(parsed, timedelta) and parsed >= timedelta(0):
            return (datetime.now(UTC) - parsed).astimezone()
        if isinstance(parsed, date) and not isinstance(parsed, datetime):
            parsed = datetime.combine(parsed, time.max if is_upper_bound else time.min)
        if isinstance(parsed, datetime):
            return parsed if parsed.tzinfo else parsed.replace(fold=parsed.fold | is_upper_bound).astimezone()
    except ValueError, OverflowError:
        pass
    raise UserError(
        f"{name} must be an ISO 8601 date or time, such as 2027-01-11 or 2027-01-11T17:30+08:00, or an age, such as "
        f"30d (units: {', '.join(DURATION_UNITS)}); got {value!r}."
    )


def to_microseconds(timestamp: datetime) -> int:
    """Return the microseconds since the Unix epoch."""
    return (timestamp - EPOCH) // timedelta(microseconds=1)


def format_time(timestamp: datetime) -> str:
    return timestamp.isoformat(" ", "seconds")


def format_duration(seconds: float) -> str:
    minutes, whole_seconds = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{whole_seconds:02}"


def _parse_text(text: str) -> date | timedelta:
    if match := DURATION_PATTERN.fullmatch(text):
        return timedelta(**{DURATION_UNITS[match[2]]: float(match[1])})
    with suppress(ValueError):
        return date.fromisoformat(text)
    return datetime.fromisoformat(text)
