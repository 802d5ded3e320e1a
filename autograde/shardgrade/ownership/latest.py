"""Which of a student's attempts counts. docs/grading-attempts.md states the rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo

from shardgrade.record.attempts import EXCHANGE, SUBMITTED, Attempt
from shardgrade.times import in_utc

# Zips that are this close in date may have been packed again together, in any order.
ZIP_DATE_TOLERANCE = timedelta(minutes=10)


@dataclass(frozen=True)
class Latest:
    attempt: Attempt
    tied: Sequence[Attempt] = ()  # others that came at the same moment
    unordered: Sequence[Attempt] = ()  # others that may have been handed in later


def handed_in(attempt: Attempt, lms_zone: tzinfo) -> datetime | None:
    """In UTC, and without a zone, as nbgrader keeps times."""
    return in_utc(attempt.handed_in, lms_zone) if attempt.handed_in else None


def no_later_than(attempt: Attempt, lms_zone: tzinfo) -> datetime:
    return handed_in(attempt, lms_zone) or in_utc(attempt.received)


def latest(attempts: Sequence[Attempt], lms_zone: tzinfo) -> Latest:
    def moment(attempt: Attempt) -> tuple[datetime, str]:
        return no_later_than(attempt, lms_zone), attempt.received

    candidates = _without_replaced(_without_repeats(attempts))
    newest_in_moodle = {each.sender.key: each for each in candidates if each.sender.lms == "moodle"}
    last = max(
        (each for each in candidates if newest_in_moodle.get(each.sender.key, each) is each),
        key=moment,
    )

    def is_tied(other: Attempt) -> bool:
        """In one download, a time that could be read says nothing against one that could not."""
        is_untimed = None in (handed_in(other, lms_zone), handed_in(last, lms_zone))
        came_together = (other.sender, other.received) == (last.sender, last.received)
        return moment(other) == moment(last) or (came_together and is_untimed)

    def is_known_to_be_earlier(other: Attempt) -> bool:
        is_same_lms = other.is_upload and last.is_upload and other.sender.lms == last.sender.lms
        if is_same_lms and not last.time and other.received < last.received:
            # A later download has the later upload, unless the dates in the zips say otherwise.
            is_in_order = not last.zipped_at or other.zipped_at <= last.zipped_at
            return is_in_order and not is_zipped_later(other.last_zip_date, last.last_zip_date)
        if time := handed_in(last, lms_zone):
            return no_later_than(other, lms_zone) <= time
        # A file that the instructor gives by itself is meant to replace what came before it.
        return not last.is_upload and other.received <= last.received

    others = {each.digest: each for each in candidates if each.digest != last.digest}.values()
    tied = [each for each in others if is_tied(each)]
    return Latest(last, tied, [each for each in others if not is_known_to_be_earlier(each)])


def _without_repeats(attempts: Sequence[Attempt]) -> list[Attempt]:
    """Work does not become newer by turning up again in another download."""
    seen, fresh = set(), []
    for attempt in attempts:
        if attempt.is_direct or attempt.content not in seen:
            fresh.append(attempt)
        seen.add(attempt.content)
    return fresh


def _without_replaced(attempts: Sequence[Attempt]) -> list[Attempt]:
    """Canvas numbers its uploads, and of the exchange's attempts the collected one counts."""

    def series(attempt: Attempt) -> object:
        if attempt.origin in (SUBMITTED, EXCHANGE):
            return attempt.sender.key
        return "numbered" if attempt.serial else attempt.id

    in_order = sorted(attempts, key=lambda each: (each.serial, each.origin != EXCHANGE, each.id))
    kept = {each.id for each in {series(each): each for each in in_order}.values()}
    return [each for each in attempts if each.id in kept]


def is_zipped_later(one: datetime | None, other: datetime | None) -> bool:
    """False if either zip has no date."""
    return bool(one and other and one - other > ZIP_DATE_TOLERANCE)
