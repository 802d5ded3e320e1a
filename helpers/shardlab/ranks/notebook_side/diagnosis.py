"""Turns the state of a launch that went wrong into an error that a student can act on."""

import re
import signal
from collections import defaultdict
from collections.abc import Iterable

from shardcore.wording import capitalized, paragraphs
from shardlab.calls.call import Call
from shardlab.cells import name_cells
from shardlab.errors import DeadlockError, LaunchError, MismatchError, RankError, RankLostError
from shardlab.formatting import name_ranks
from shardlab.ranks.notebook_side.launch_state import LaunchState
from shardlab.ranks.notebook_side.mismatches import disagreement
from shardlab.ranks.protocol import Exited, Raised, Returned

_LOST_PEER = re.compile(r"Connection (closed|reset) by peer|Broken pipe|gloo/transport")
_OUT_OF_MEMORY = re.compile(r"MemoryError|can't allocate memory|not enough memory|bad_alloc")
_USE_LESS_MEMORY = "All the ranks share this machine's memory. Use a smaller model or fewer ranks."
_SEE_PRINTS = "The last lines that this rank printed may say why it ended."
_RUN_AGAIN = "Run the cell again. If that fails too, run `shardlab doctor` in a terminal."
_WINDOWS_CRASH = 0xC0000000  # the first exit status that stands for an error of the system's
_ABORTED = (-signal.SIGABRT, 0xC0000409)  # the second is how `abort` ends a process on Windows
_HINTS = {
    "initialize the default process group twice": (
        "`launch` has already set up the default group. Remove `init_process_group`."
    ),
    "A view was created in no_grad mode and is being modified inplace": (
        "Collectives are invisible to autograd. Pass `tensor.detach()`, or make the call inside "
        "a torch.autograd.Function."
    ),
}


def diagnose(launch: LaunchState) -> LaunchError | None:
    """The cause of the trouble, which is not always the first sign of it; None if all is well."""
    return (
        _mismatch(launch)
        or _raised(launch, secondary=False)
        or _died(launch)
        or _raised(launch, secondary=True)
        or _deadlock(launch)
        or _unfinished_calls(launch)
    )


def timed_out(launch: LaunchState, timeout: float, watch: bool) -> LaunchError:
    advice = (
        "Look for a loop that never ends. If the run just needs longer, pass a larger `timeout`."
    )
    if not watch:
        advice += " If the ranks are waiting for each other, `watch=True` will say why."
    heading = f"The ranks timed out after {timeout:g} s."
    return LaunchError(paragraphs(heading, _activities(launch, launch.ranks), advice))


def stopped(launch: LaunchState) -> KeyboardInterrupt:
    """It stays a plain KeyboardInterrupt, which a notebook shows without our traceback."""
    error = KeyboardInterrupt(
        paragraphs("The ranks were stopped.", _activities(launch, launch.ranks))
    )
    lines = f"KeyboardInterrupt: {error}".splitlines()
    vars(error)["_render_traceback_"] = lambda: lines
    return error


def _by_rank(activities: dict[int, str]) -> str:
    """One entry for each thing that was being done, with all the ranks that were doing it."""
    groups = defaultdict(list)
    for rank, activity in sorted(activities.items()):
        groups[activity].append(rank)
    return "\n".join(f"  {name_ranks(ranks)}: {text}" for text, ranks in groups.items())


def _quote(call: Call) -> str:
    lines = [str(call)]
    if call.site:
        lines.append(str(call.site))
        if call.site.handling:
            lines.append(f"while handling {call.site.handling}")
    return "\n      ".join(lines)


def _activity(launch: LaunchState, rank: int) -> str:
    outcome, site = launch.outcomes.get(rank), launch.statuses[rank].site
    if outcome:
        return "already returned" if isinstance(outcome, Returned) else "failed"
    if rank not in launch.ready:
        return "still starting"
    if not (calls := launch.awaited(rank)):
        return f"still running\n      {site}" if site else "still running"
    text = f"waiting in {_quote(calls[0])}"
    if site and calls[0].site and str(site) != str(calls[0].site):
        text += f"\n      and waiting for it at {site}"
    return text


def _activities(launch: LaunchState, ranks: Iterable[int]) -> str:
    return _by_rank({launch.numbers[rank]: _activity(launch, rank) for rank in ranks})


def _mismatch(launch: LaunchState) -> MismatchError | None:
    if not launch.mismatches:
        return None
    # Later calls may only differ because of an earlier one.
    meeting = min(launch.mismatches, key=lambda m: min((c.serial, r) for r, c in m.calls.items()))
    calls = [meeting.calls[rank] for rank in sorted(meeting.calls)]
    found = next(filter(None, (disagreement(meeting, call) for call in calls)))
    heading = capitalized(f"{name_ranks(meeting.calls)} {found.what}")
    if not calls[0].is_message and calls[0].op != "new_group":
        heading += f" (collective number {meeting.number + 1} of their group)"
    activities = {rank: _activity(launch, rank) for rank in launch.ranks if rank in meeting.missing}
    activities |= {call.rank: _quote(call) for call in calls}
    return MismatchError(paragraphs(f"{heading}.", _by_rank(activities), found.cause))


def _raised(launch: LaunchState, secondary: bool) -> RankError | None:
    """With `secondary`, an error that only says that a peer has gone counts too."""
    errors = {
        rank: outcome
        for rank, outcome in sorted(launch.outcomes.items())
        if isinstance(outcome, Raised) and (secondary or not _LOST_PEER.search(outcome.message))
    }
    if not errors:
        return None
    rank, error = next(iter(errors.items()))
    alike = [other for other in errors if errors[other].traceback == error.traceback]
    who = name_ranks(launch.numbers[other] for other in alike)
    heading = f"{who} raised {error.error_type}"
    hint = next((hint for sign, hint in _HINTS.items() if sign in error.message), "")
    if _OUT_OF_MEMORY.search(f"{error.error_type} {error.message}"):
        heading, hint = f"{who} ran out of memory", _USE_LESS_MEMORY
    others = {
        launch.numbers[other]: f"raised {raised.error_type}: {raised.message.partition(chr(10))[0]}"
        for other, raised in errors.items()
        if other not in alike
    }
    others |= {other: _activity(launch, other) for other in launch.stuck()}
    meanwhile = f"Meanwhile:\n{_by_rank(others)}" if others else ""
    message = paragraphs(f"{capitalized(heading)}.", name_cells(error.traceback), hint, meanwhile)
    kind = RankError if rank in launch.ready else RankLostError
    return kind(message, launch.numbers[rank], error.error_type, error.message)


def _died(launch: LaunchState) -> RankError | None:
    ends = {rank: end for rank, end in launch.outcomes.items() if isinstance(end, Exited)}
    if not ends:
        return None
    # Gloo may abort a rank whose peer has died, so an abort is the last suspect.
    rank = min(ends, key=lambda rank: (ends[rank].code in _ABORTED, rank))
    code, site = ends[rank].code, launch.statuses[rank].site
    kind = RankError if rank in launch.ready else RankLostError
    if code is None:
        kind = RankLostError
        how, cause = "was lost, because the rank server that started it has ended", _RUN_AGAIN
    elif code >= _WINDOWS_CRASH:
        how, cause = f"crashed with status 0x{code:X}", _SEE_PRINTS
    elif code >= 0:
        how = f"exited with status {code} before it returned"
        cause = "Something ended the process, such as `os._exit`. Return from the function instead."
    elif -code == getattr(signal, "SIGKILL", None):
        kind, how = RankLostError, "was killed (SIGKILL)"
        cause = (
            f"The usual cause is that the operating system ran out of memory. {_USE_LESS_MEMORY}"
        )
    else:
        names = {number.value: number.name for number in signal.Signals}
        how = f"was killed by {names.get(-code, f'signal {-code}')}"
        cause = _SEE_PRINTS
    seen = f"  last seen at {site}" if site else ""
    number = launch.numbers[rank]
    return kind(paragraphs(f"Rank {number} {how}.", seen, cause), number)


def _deadlock(launch: LaunchState) -> DeadlockError | None:
    stuck = launch.stuck()
    if not stuck:
        return None
    heading, cause = _explain_deadlock(launch, [launch.awaited(rank)[0] for rank in sorted(stuck)])
    return DeadlockError(paragraphs(capitalized(heading), _activities(launch, launch.ranks), cause))


def _explain_deadlock(launch: LaunchState, calls: list[Call]) -> tuple[str, str]:
    """The message's heading, and its advice."""
    who = name_ranks(call.rank for call in calls)
    are = {1: "is", 2: "are both"}.get(len(calls), "are all")
    if any(call.op == "new_group" for call in calls):
        return (
            f"{who} cannot go on, because not every member has joined a new group.",
            "Every rank must call `new_group` for every group, in the same order.",
        )
    for call in calls:
        if not call.is_message or call.peer is None:
            continue
        for other in launch.open_calls(call.peer):
            facing = other.is_message and other.op != call.op and other.peer in (call.rank, None)
            if facing and (other.tag, other.group) != (call.tag, call.group):
                return (
                    f"the `{call.op}` of rank {call.rank} and the `{other.op}` of rank "
                    f"{other.rank} miss each other.",
                    "A message is delivered only if both sides name the same tag and group.",
                )
    for call in calls:
        meeting = launch.meeting(call)
        if gone := (meeting.missing if meeting else set(call.ranks)) & set(launch.outcomes):
            return (
                f"rank {call.rank} is waiting in `{call.op}` for {name_ranks(gone)}, which "
                "returned without answering it.",
                "Every `send` needs one `recv` on the rank that it names, and every `recv` one "
                "`send`. Check `src`, `dst` and how often each side loops."
                if call.is_message
                else "Every rank of a group must make each of its collectives. Look for a call "
                "under `if rank == ...`, an early `return`, or a rank with fewer batches.",
            )
    if all(call.op == "send" for call in calls):
        return (
            f"{who} {are} in `send` and nobody is receiving.",
            "`send` waits until the other side calls `recv`. Let one side receive first, or start "
            "both together with `batch_isend_irecv`.",
        )
    if all(call.op == "recv" for call in calls):
        return (
            f"{who} {are} in `recv` and nobody is sending.",
            "`recv` waits until the other side calls `send`. Let one side send first, or start "
            "both together with `batch_isend_irecv`.",
        )
    return (
        f"{who} are waiting for each other in different calls.",
        "Each rank is waiting for a call that another rank will make only after its own wait ends. "
        "Make the calls in the same order on all ranks, and check which group each call names.",
    )


def _unfinished_calls(launch: LaunchState) -> MismatchError | None:
    """Mistakes that happened not to block anyone."""
    ends = {rank: end for rank, end in launch.outcomes.items() if isinstance(end, Returned)}
    if len(ends) < len(launch.ranks):
        return None
    if unwaited := {rank: _quote(end.unwaited[0]) for rank, end in ends.items() if end.unwaited}:
        return MismatchError(
            paragraphs(
                capitalized(f"{name_ranks(unwaited)} started a message and never waited for it."),
                _by_rank(unwaited),
                "Keep the handle that `isend` or `irecv` returns, and call `.wait()` on it. Gloo "
                "cancels a message whose handle is dropped, and the other side may then hang.",
            )
        )
    if unanswered := {r: _quote(calls[0]) for r in ends if (calls := launch.open_calls(r))}:
        return MismatchError(
            paragraphs(
                capitalized(f"{name_ranks(unanswered)} made a call that other ranks never made."),
                _by_rank({rank: unanswered.get(rank, "returned") for rank in ends}),
                "Every rank of a group must make each of its collectives, including those with "
                "`async_op=True`. Look for a call under `if rank == ...`, or an early `return`.",
            )
        )
    return None
