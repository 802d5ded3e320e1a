"""What a rank tells the notebook. It travels by the rank's pipe, and never by a collective."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Literal

from shardlab.cells import quote_line

NO_WARNINGS = "# shardlab: no warnings"

Kind = Literal["wait", "optimizer", "pieces", "replicas", "sampler", "fault"]
Ranks = tuple[int, ...]


@dataclass(frozen=True)
class Place:
    """A line of the user's code."""

    filename: str
    line: int
    # Whether it ran under a cell or file that has the comment `NO_WARNINGS`.
    is_silenced: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        return quote_line(self.filename, self.line)


@dataclass(frozen=True)
class Finding:
    """A mistake. `what` is a sentence in which `{ranks}` stands for the ranks that made it."""

    kind: Kind
    what: str
    lines: tuple[tuple[str, Place], ...]  # each with a few words on what happened there
    cure: str

    @property
    def identity(self) -> Hashable:
        """Findings that share this are one mistake, made again or on another rank."""
        return self.kind, self.lines

    @property
    def is_silenced(self) -> bool:
        return any(place.is_silenced for _, place in self.lines)


@dataclass(frozen=True)
class RankClaim:
    """A rank's claim that all of `ranks` have this value. Claims are matched by their key."""

    about: Literal["shape", "replicated tensor", "weight"]
    ranks: Ranks
    key: Hashable
    value: Hashable
    place: Place


@dataclass(frozen=True)
class Replication:
    """Says that a weight has a replica on each of `ranks`, where it has the same key."""

    by: Literal["DDP", "DTensor", "hand"]
    ranks: Ranks
    key: Hashable


@dataclass
class WeightRecord:
    """A parameter that an optimizer has updated. Its values are given as checksums."""

    name: str
    shape: tuple[int, ...]
    nbytes: int
    replications: list[Replication]
    is_declared: bool  # whether DDP or DTensor says where its replicas are
    start: int  # before its first step
    gradient: int | None  # in its first step; None if it had none, or only zeros
    is_constant: bool  # whether all its elements started equal, as a bias of zeros does
    end: int | None = None  # after its latest step
    # Whether it changed between two steps while the ranks communicated, as under local SGD.
    is_exchanged: bool = False
    bytes_moved_later: int = 0  # by the user's own calls, after its latest step


@dataclass
class Model:
    """The weights that were first updated in the same step."""

    place: Place  # of that step
    settings: str  # the optimizer's class and options
    all_reduced: dict[Ranks, int]  # elements before that step, outside forward and backward
    weights: list[WeightRecord] = field(default_factory=list)
    steps: int = 0
    may_be_split: bool = False  # whether the ranks communicated as parts of one model would


@dataclass(frozen=True)
class Trained:
    """All that a rank has trained. It is sent when the rank's function has returned."""

    models: tuple[Model, ...]


Evidence = Finding | RankClaim | Trained
