"""Running a check on each of its cases, in one launch for each number of ranks."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import torch.distributed as dist

from shardlab.calls.call import Call
from shardlab.checks.core import CheckFailed, on_kept_ranks, require
from shardlab.checks.forbidden_calls import forbidden
from shardlab.checks.outside_python import allowing_dumps
from shardlab.checks.own_work import require_own

Case = TypeVar("Case")
Result = TypeVar("Result")
Cases = Mapping[int, Sequence[Case]]  # the cases to try, by number of ranks


def run_cases(
    name: str,
    answer: Any,
    check: Callable[[Case], Result],
    cases: Cases[Case],
    forbid: Sequence[str] = (),
) -> list[tuple[Case, tuple[Result, ...]]]:
    """Run `check(case)` on the ranks, and return each case with every rank's result.

    `answer` is what the check tries, and must be the student's own. `forbid` is for `forbidden`.
    """
    require_own(name, answer)

    def check_one(case: Case) -> Result:
        with allowing_dumps():
            return check(case)

    def check_all(some: Sequence[Case]) -> list[Result]:
        with forbidden(name, *forbid) if forbid else contextlib.nullcontext():
            return [check_one(case) for case in some]

    results: list[tuple[Case, tuple[Result, ...]]] = []
    for world_size, some in cases.items():
        by_rank = on_kept_ranks(name, check_all, some, world_size=world_size)
        results.extend(zip(some, zip(*by_rank, strict=True), strict=True))
    return results


@contextlib.contextmanager
def failing_with_hint(hint: str) -> Iterator[None]:
    """If a check in the block fails, keep the first line of its message and replace its hint."""
    try:
        yield
    except CheckFailed as failure:
        what_is_wrong = str(failure).partition("\n")[0]
        raise CheckFailed(f"{what_is_wrong}\n{hint}") from None


def second_call() -> contextlib.AbstractContextManager[None]:
    """Wrap the check of an answer's second call, so that a failure says the first was right."""
    return failing_with_hint(
        "This was a second call, and the first was right. What state does one call leave for the "
        "next, such as a hook, a buffer or a saved value?"
    )


def by_size(cases: Iterable[Case], ranks: Callable[[Case], int]) -> Cases[Case]:
    """Group cases that each imply their own number of ranks."""
    groups: dict[int, list[Case]] = {}
    for case in cases:
        groups.setdefault(ranks(case), []).append(case)
    return groups


def where(name: str, case: object = None) -> str:
    """How a message from a rank begins: `take_shard: for <case>, on rank 1 of 3,`."""
    about = "" if case is None else f" for {case},"
    return f"{name}:{about} on rank {dist.get_rank()} of {dist.get_world_size()},"


def require_carried(case: str, calls: Iterable[Call], needed: int) -> None:
    """Fail if the calls carried too little, as when the data came in a file, or never came."""
    carried = sum(call.nbytes for call in calls)
    require(
        carried >= needed or dist.get_world_size() == 1,
        f"{case} this rank's calls carried only {carried:,} bytes, which is too few to produce the "
        "right result.\nWhat does this rank need from the others? The ranks may exchange data "
        "only through the calls of torch.distributed.",
    )
