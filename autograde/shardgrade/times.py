"""Reading and printing times. A time with no zone is in UTC, as it is everywhere in nbgrader."""

import functools
import re
import zoneinfo
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from dateutil import parser, tz

ENDS_IN_ZONE = re.compile(r"(?P<clock>.*\d(?: ?[AaPp][Mm])?) +(?P<zone>[A-Za-z][\w/+:-]*)")
OFFSET = re.compile(r"(?:UTC|GMT)(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?")
EXAMPLE = "'2030-01-31 17:00 Europe/Berlin'"


def read_time(text: str, likely_zones: Sequence[tzinfo] = ()) -> datetime:
    """The time, with its zone. A ValueError says what is wrong with the text.

    `likely_zones` decide an abbreviation that has several meanings, such as IST.
    """
    clock, zone = _split_zone(text)
    time = read_clock(clock)
    if time is None:
        raise ValueError(f"{text.strip()[:60]!r} is not a date and time like {EXAMPLE}")
    if time.tzinfo or not zone:
        return time.replace(tzinfo=time.tzinfo or UTC)
    return time.replace(tzinfo=_zone(zone, time, likely_zones))


def has_time_of_day(text: str) -> bool:
    """For a text that `read_time` accepts. It reads a date alone as the start of that day."""
    clock, _ = _split_zone(text)
    defaults = datetime(2000, 1, 1, 1), datetime(2000, 1, 1, 2)
    return len({parser.parse(clock, default=each, ignoretz=True).hour for each in defaults}) == 1


def _split_zone(text: str) -> tuple[str, str]:
    """The date and time, and the name of the zone that follows them, if one does."""
    found = ENDS_IN_ZONE.fullmatch(text.strip())
    if found and found["zone"].upper() not in ("AM", "PM"):
        return found["clock"], found["zone"]
    return text.strip(), ""


def read_clock(text: str) -> datetime | None:
    """None if a part of the date is missing or in another language, or its day may be a month."""

    def no_names(name: str | None, offset: int | None) -> int | None:
        if name and offset is None:
            raise ValueError(name)
        return offset

    is_year_first = text[:4].isdigit()
    try:
        one, other = (
            parser.parse(text, default=default, dayfirst=dayfirst, tzinfos=no_names)
            for default, dayfirst in [
                (datetime(2000, 1, 1), False),
                (datetime(2004, 3, 3), not is_year_first),
            ]
        )
        return one if one == other else None
    except (ValueError, OverflowError):
        return None


def in_utc(time: datetime | str, zone: tzinfo = UTC) -> datetime:
    """In UTC and without a zone, as nbgrader keeps times. `zone` is for a time that has none."""
    time = datetime.fromisoformat(time) if isinstance(time, str) else time
    return time.replace(tzinfo=time.tzinfo or zone).astimezone(UTC).replace(tzinfo=None)


def show_time(time: datetime, zone: tzinfo) -> str:
    """In the course's zone. A time with no zone is from nbgrader's gradebook, and so in UTC."""
    return f"{time.replace(tzinfo=time.tzinfo or UTC).astimezone(zone):%Y-%m-%d %H:%M %Z}"


def _zone(name: str, time: datetime, likely_zones: Sequence[tzinfo]) -> tzinfo:
    if name.upper() in ("UTC", "GMT", "Z"):
        return UTC
    if offset := OFFSET.fullmatch(name):  # which dateutil would read with the opposite sign
        span = timedelta(hours=int(offset["hours"]), minutes=int(offset["minutes"] or 0))
        return timezone(-span if offset["sign"] == "-" else span)
    if "/" in name and (zone := tz.gettz(name)):
        return zone
    offsets = _abbreviations(likely_zones, time.year).get(name.upper())
    offsets = offsets or _all_abbreviations(time.year).get(name.upper(), set())
    if len(offsets) != 1:
        problem = "stands for several time zones" if offsets else "is not a time zone"
        raise ValueError(f"{name!r} {problem}; give a full name, as in {EXAMPLE}")
    return timezone(min(offsets))


def _abbreviations(zones: Iterable[tzinfo], year: int) -> dict[str, set[timedelta]]:
    """The offsets that each abbreviation stands for, in winter and in summer."""
    offsets = defaultdict(set)
    for zone in zones:
        for month in 1, 7:
            time = datetime(year, month, 1, tzinfo=zone)
            offsets[time.tzname() or ""].add(time.utcoffset() or timedelta())
    return offsets


@functools.cache
def _all_abbreviations(year: int) -> dict[str, set[timedelta]]:
    return _abbreviations(map(zoneinfo.ZoneInfo, zoneinfo.available_timezones()), year)
