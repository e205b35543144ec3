"""Camera names and start times in the names that recorders give to files and directories."""

import re
from collections.abc import Iterable
from datetime import datetime, tzinfo
from pathlib import Path

DATE = r"(?<!\d)(?P<year>(?:19|20)\d\d)[-_.]?(?P<month>0[1-9]|1[0-2])[-_.]?(?P<day>[0-3]\d)"
TIME = (
    r"(?P<hour>[0-2]\d)[-_.:h]?(?P<minute>[0-5]\d)"
    r"(?:[-_.:m]?(?P<second>[0-5]\d)(?:[.,]?(?P<fraction>\d{3}|\d{6}))?s?)?(?!\d)"
    r"(?:\s?(?P<half_day>[AaPp])[Mm](?![A-Za-z]))?"
    r"(?P<offset>Z(?![a-z])|[ _]?UTC(?![-+]\d)|\+(?:0\d|1[0-4]):?(?:00|30|45)(?!\d))?"
)
# A negative offset reads like a counter or an end time, unless the whole time is in ISO 8601.
NEGATIVE_OFFSET = r"(?P<negative_offset>-(?:0\d|1[0-2]):?[03]0(?!\d))"
DATE_TIME_PATTERNS = (
    re.compile(rf"{DATE}T{TIME}{NEGATIVE_OFFSET}?"),
    re.compile(rf"{DATE}(?:[-_. ]{{0,3}}| at )(?!\d{{4}}(?!\d)){TIME}"),  # Four digits may be a counter.
)
DATE_PATTERN = re.compile(rf"{DATE}(?!\d)")
YEAR_LAST_DATE_PATTERN = re.compile(r"(?<!\d)\d\d[-_.]\d\d[-_.]20\d\d(?!\d)")  # Its day and month are ambiguous.
TIME_ONLY_PATTERN = re.compile(r"[0-2]\d[-_.:]?[0-5]\d[-_.:]?[0-5]\d(?!\d)")
# A channel number, an IPv4 address, or both. A longer number is usually a counter or a year.
CHANNEL_PATTERN = re.compile(r"\d{1,2}|\d{1,3}(\.\d{1,3}){3}([-_]\d{1,2})?")
YEAR_PATTERN = re.compile(r"20\d\d(?:[-_.]?[01]\d(?:[-_.]?[0-3]\d)?)?")  # Optionally with a month and a day.
DATE_DIRECTORY_DEPTH = 4  # As in 2026-01-11/001/dav/17/17.16.00-17.20.00.dav.


def parse_start_time(path: Path, timezone: tzinfo | None) -> datetime | None:
    """Return the first year-first date and time in the name of `path`, or None.

    A name that starts with a time takes its date from a parent directory. A time without an offset is in `timezone`.
    """
    name = get_stem(path)
    dates = [match[0] for parent in path.parents[:DATE_DIRECTORY_DEPTH] if (match := DATE_PATTERN.search(parent.name))]
    match = _search_date_time(name)
    if not match and dates and TIME_ONLY_PATTERN.match(name):
        match = _search_date_time(f"{dates[0]}_{name}")
    if not match:
        return None
    fields = match.groupdict(default="")
    if fields["half_day"]:
        fields["hour"] = f"{int(fields['hour']) % 12 + 12 * (fields['half_day'] in 'Pp'):02}"
    offset = fields.get("negative_offset") or re.sub(r".?UTC", "Z", fields["offset"])
    text = "{year}-{month}-{day}T{hour}:{minute}:{second:0>2}.{fraction:0<6}".format_map(fields) + offset
    try:
        return localize_time(datetime.fromisoformat(text), timezone)
    except ValueError:  # A serial number that looks like a date.
        return None


def localize_time(time: datetime, timezone: tzinfo | None) -> datetime:
    """Give a naive `time` the fixed UTC offset that `timezone` had then. None is this machine's time zone."""
    if time.tzinfo:
        return time
    return datetime.fromisoformat(time.replace(tzinfo=timezone).isoformat()) if timezone else time.astimezone()


def parse_camera_name(names: Iterable[str]) -> str | None:
    """Return the first of `names` that has a letter or starts with a channel, without its dates and times."""
    for name in names:
        date = _search_date_time(name) or DATE_PATTERN.search(name) or YEAR_LAST_DATE_PATTERN.search(name)
        if match := date or TIME_ONLY_PATTERN.match(name):
            if CHANNEL_PATTERN.fullmatch(prefix := name[: match.start()].strip("-_. ~")):
                return prefix
            # What follows the time is usually an end time or a counter.
            name = name[: match.start()] or re.sub(r"^([-_. ~]*\d{4,}|[-_. ~]+\d+\b)*|\[.*\]", "", name[match.end() :])
        if any(map(str.isalpha, name)):
            return name.strip("-_. ~")
    return None


def is_channel_directory(directory: Path) -> bool:
    """Return whether `directory` is named after a camera's number or address, and not a month, a day or an hour."""
    is_in_date = any(YEAR_PATTERN.fullmatch(parent.name) for parent in directory.parents[:3])
    return bool(CHANNEL_PATTERN.fullmatch(directory.name)) and not is_in_date


def get_stem(path: Path) -> str:
    """Return the name of a file without its suffix, or the whole name of a directory."""
    return path.name if path.is_dir() else path.stem


def _search_date_time(name: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.search(name) for pattern in DATE_TIME_PATTERNS)), None)
