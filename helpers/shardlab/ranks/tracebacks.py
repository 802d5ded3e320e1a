"""Formats a rank's exception with the user's own lines, and without the plumbing between them."""

import traceback
from types import FrameType

from shardlab.ranks.protocol import Raised

_MOST_CHARACTERS = 8_000


def is_ours(filename: str) -> bool:
    """Whether a file is plumbing or shardlab's, as is all that calls the user's first frame."""
    from shardlab.calls import sites  # needs torch, which a rank imports late

    return sites.is_plumbing(filename) or sites.is_shardlab(filename)


def users_frames(error: BaseException) -> list[tuple[FrameType, int]]:
    frames = traceback.walk_tb(error.__traceback__)
    return [(frame, line) for frame, line in frames if not is_ours(frame.f_code.co_filename)]


def describe_error(error: BaseException) -> Raised:
    summary = traceback.TracebackException.from_exception(error)
    _drop_plumbing(summary)
    text = "".join(summary.format()).rstrip()
    return Raised(type(error).__name__, _shorten(str(summary)), _shorten(text))


def _drop_plumbing(summary: traceback.TracebackException) -> None:
    from shardlab.calls.sites import is_plumbing  # needs torch, which a rank imports late

    frames = [frame for frame in summary.stack if not is_plumbing(frame.filename)]
    first = next((i for i, frame in enumerate(frames) if not is_ours(frame.filename)), 0)
    summary.stack[:] = frames[first:]  # without the check that called the user's function
    for earlier in summary.__cause__, summary.__context__:
        if earlier is not None:
            _drop_plumbing(earlier)


def _shorten(text: str) -> str:
    if len(text) <= _MOST_CHARACTERS:
        return text
    half = _MOST_CHARACTERS // 2
    return f"{text[:half]}\n… {len(text) - 2 * half:,} characters left out …\n{text[-half:]}"
