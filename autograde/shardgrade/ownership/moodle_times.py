"""Which upload each time in a Moodle worksheet belongs to.

A worksheet gives the time of a student's newest upload, in the zone of the teacher's profile
(`col_timesubmitted` in gradingtable.php). A zip dates every file with the time of the download, in
the site's zone (zip_writer.php, and `set_default_server_timezone` in date.php). Neither file names
its zone, so while the site's zone is unknown, the time of a download is known only within a day.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta, tzinfo

from traitlets.config import Config

from shardgrade.ownership.latest import (
    ZIP_DATE_TOLERANCE,
    handed_in,
    is_zipped_later,
    no_later_than,
)
from shardgrade.record.attempts import Attempt
from shardgrade.record.worksheets import Participant
from shardgrade.settings import lms_zone, moodle_site_zone, read_settings
from shardgrade.times import in_utc

FURTHEST_EAST, FURTHEST_WEST = timedelta(hours=14), timedelta(hours=-12)  # of all zones, from UTC

Downloads = dict[int, datetime]  # by an attempt's id, when the newest zip with it was downloaded


def download_times(config: Config, attempts: Sequence[Attempt]) -> tuple[Downloads, Downloads]:
    """The earliest and the latest possible time of each, in UTC. Undated zips are left out."""
    zone, is_zone_set = lms_zone(config), bool(read_settings(config).lms_timezone)
    dates = {
        a.id: a.last_zip_date for a in attempts if a.sender.lms == "moodle" and a.last_zip_date
    }
    saved = {each.id: _saved(each, dates[each.id]) for each in attempts if each.id in dates}
    site_zone = moodle_site_zone(config)
    # The zones are the same if one zip was saved when its date says, and none was saved sooner.
    delays = [saved[key] - in_utc(date, zone) for key, date in dates.items()]
    if not site_zone and delays and abs(min(delays)) <= ZIP_DATE_TOLERANCE:
        site_zone = zone
    earliest, latest = {}, {}
    for key, date in dates.items():
        if site_zone:
            earliest[key] = latest[key] = min(in_utc(date, site_zone), saved[key])
            continue
        earliest[key] = min(date - FURTHEST_EAST, saved[key])
        latest[key] = min(date - FURTHEST_WEST, saved[key])
        if not is_zone_set:  # the worksheet may be on the site's clock, and not on this machine's
            latest[key] = max(latest[key], in_utc(date, zone))
    for each in filter(has_lost_its_date, attempts):
        earliest[each.id], latest[each.id] = datetime.min, in_utc(each.saved_at)
    return earliest, latest


def has_lost_its_date(upload: Attempt) -> bool:
    """Whether it came only in folders that were unpacked or copied without Moodle's dates."""
    has_date = upload.zipped_at or upload.last_zipped_at
    return upload.sender.lms == "moodle" and bool(upload.saved_at) and not has_date


def _saved(upload: Attempt, zip_date: datetime) -> datetime:
    """A time by which its newest zip was on a disk. Some tools date a file long in the past."""
    saved = in_utc(upload.saved_at or upload.last_received or upload.received)
    is_possible = saved >= zip_date - FURTHEST_EAST - ZIP_DATE_TOLERANCE
    return saved if is_possible else in_utc(upload.last_received or upload.received)


class Timing:
    """Attempts with the worksheets' times, supposing that the zips are from the given times."""

    def __init__(self, downloads: Mapping[int, datetime], zone: tzinfo) -> None:
        self._downloads, self._zone = downloads, zone
        self._timed: dict[int, Attempt] = {}
        self._unseen: dict[str, datetime] = {}  # by sender, the time of an upload in no zip
        self._confirmed: set[int] = set()  # timed by a worksheet that is no older than their zip
        # Uploads that were repeated. Each has the time of its first download in place of its own.
        self.repeated: set[int] = set()

    def add(self, uploads: Sequence[Attempt], participant: Participant) -> list[Attempt]:
        """One sender's attempts, each with its time if a worksheet gave it."""
        self._timed |= {each.id: each for each in uploads}
        for text, first_read in sorted(participant.times.items()) if uploads else ():
            time = in_utc(text, self._zone)
            possible = [each for each in uploads if self._could_hold(each, time, first_read)]
            if not possible:
                self._unseen[uploads[0].sender.key] = time
                continue
            # If a download from after this time held other files, these were uploaded later still.
            dates = {each.id: self._zip_date_after(each, time) for each in possible}
            first = min(filter(None, dates.values()), default=None)
            possible = [each for each in possible if not is_zipped_later(dates[each.id], first)]
            # A worksheet describes the newest upload that there was when it was downloaded.
            upload = [possible[0], *(each for each in possible if each.received <= first_read)][-1]
            if not upload.given_time:
                self._give_time(upload, text, participant)
        return [self._timed[each.id] for each in uploads]

    def _zip_date_after(self, upload: Attempt, time: datetime) -> datetime | None:
        """The date of the first zip from after `time` that is known to have held this upload."""
        first_download = self.first_download(upload)
        is_repeat = first_download and first_download < time
        return upload.last_zip_date if is_repeat else upload.first_zip_date

    def _give_time(self, upload: Attempt, text: str, participant: Participant) -> None:
        """Files do not become late by being uploaded again."""
        first_download, shown = self.first_download(upload), participant.shown_until.get(text)
        if first_download and in_utc(text, self._zone) > first_download:
            if upload.id in self._confirmed:
                return
            self.repeated.add(upload.id)
            text = first_download.replace(tzinfo=UTC).isoformat()
        elif shown and not is_zipped_later(first_download, in_utc(shown)):
            self._confirmed.add(upload.id)
        self._timed[upload.id] = replace(upload, given_time=text)

    def first_download(self, upload: Attempt) -> datetime | None:
        first, last = upload.first_zip_date, upload.last_zip_date
        return self._downloads[upload.id] - (last - first) if first and last else None

    def last_download(self, upload: Attempt) -> datetime | None:
        return self._downloads.get(upload.id)

    def _could_hold(self, upload: Attempt, time: datetime, first_read: str) -> bool:
        """An upload can only be in a download that was made after it."""
        if upload.id in self._downloads:
            return time <= self._downloads[upload.id]
        # With no date to go by, a second time for the same files is that of a resubmission.
        received = upload.last_received or upload.received
        has_time = self._timed[upload.id].given_time != upload.given_time
        return time <= in_utc(received) and not (has_time and received < first_read)

    def time_of(self, attempt: Attempt) -> datetime | None:
        return handed_in(self._timed[attempt.id], self._zone)

    def upload_after(self, attempt: Attempt, theirs: Sequence[Attempt]) -> datetime | None:
        """The time of an upload that is in no zip, and is newer than this one of their attempts."""
        newest = max(filter(None, (self._unseen.get(a.sender.key) for a in theirs)), default=None)
        is_replaced = not self.time_of(attempt) and attempt.sender.key in self._unseen
        if newest and (is_replaced or newest > no_later_than(self._timed[attempt.id], self._zone)):
            return newest
        return None
