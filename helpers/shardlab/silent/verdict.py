"""Collects the ranks' evidence, and words one warning for each mistake."""

import textwrap
from collections import defaultdict
from collections.abc import Hashable, Iterator

from shardlab.formatting import name_ranks
from shardlab.silent.evidence import Evidence, Finding, RankClaim, Ranks, Trained
from shardlab.silent.replicas import START_ALIKE, differing_replicas

WIDTH = 100
MOST_OF_A_KIND = 3


class Verdict:
    def __init__(self, world_size: int) -> None:
        self._world_size = world_size
        self._findings: dict[int, list[Finding]] = defaultdict(list)
        self._claims: dict[int, list[RankClaim]] = defaultdict(list)
        self._trained: dict[int, Trained] = {}

    def add(self, rank: int, evidence: Evidence) -> None:
        match evidence:
            case Finding():
                self._findings[rank].append(evidence)
            case RankClaim():
                self._claims[rank].append(evidence)
            case Trained():
                self._trained[rank] = evidence

    def warnings(self, with_faults: bool = False) -> list[str]:
        """They are in the order of the ranks, however their evidence arrived."""
        found: list[tuple[Finding, Ranks]] = [
            (finding, (rank,))
            for rank, findings in sorted(self._findings.items())
            for finding in findings
            if with_faults or finding.kind != "fault"
        ]
        found += self._broken_claims("shape")
        # After a race, whether the replicas differ is a matter of chance.
        if not any(finding.kind == "wait" for finding, _ in found):
            found += (
                list(self._broken_claims("replicated tensor"))
                or list(differing_replicas(self._trained, self._world_size))
                or list(self._broken_claims("weight"))
            )
        merged: dict[Hashable, tuple[Finding, set[int]]] = {}
        for finding, ranks in found:
            if not finding.is_silenced:
                merged.setdefault(finding.identity, (finding, set()))[1].update(ranks)
        by_kind = defaultdict(list)
        for finding, all_ranks in merged.values():
            by_kind[finding.kind].append(_warning_text(finding, tuple(sorted(all_ranks))))
        return [text for texts in by_kind.values() for text in texts[:MOST_OF_A_KIND]]

    def _broken_claims(self, about: str) -> Iterator[tuple[Finding, Ranks]]:
        matched: dict[Hashable, dict[int, RankClaim]] = defaultdict(dict)
        for rank, claims in sorted(self._claims.items()):
            for claim in claims:
                if claim.about == about:
                    matched[claim.ranks, claim.key][rank] = claim
        for by_rank in matched.values():
            if len({claim.value for claim in by_rank.values()}) > 1:
                yield _disagreement(by_rank), tuple(by_rank)


def _disagreement(claims: dict[int, RankClaim]) -> Finding:
    (rank, first), *others = claims.items()
    if first.about == "shape":
        other_rank, other = next(each for each in others if each[1].value != first.value)
        return Finding(
            "pieces",
            "On {ranks}, `from_local` made DTensors that disagree about the whole tensor's shape: "
            f"it is {first.value} on rank {rank}, and {other.value} on rank {other_rank}. Without "
            "`shape=`, each rank assumes that all the pieces are the size of its own.",
            (("made at", first.place),),
            "For uneven pieces, pass the whole tensor's `shape=` and `stride=`, and cut it as "
            "`torch.chunk` does. Or let `distribute_tensor` cut it.",
        )
    if first.about == "replicated tensor":
        return Finding(
            "replicas",
            "`from_local` was told that {ranks} hold replicas of one tensor, but their values "
            "differ. DTensor does not compare them, so each rank will compute with its own.",
            (("made at", first.place),),
            "Make the same values on every rank, or pass `run_check=True` to broadcast the first "
            "rank's. If the values are terms of a sum, the placement is `Partial()`.",
        )
    return Finding(
        "replicas",
        "A weight's gradient was all-reduced over {ranks}, but their replicas of the weight itself "
        "differ. Averaging the gradients does not bring them together.",
        (("all-reduced at", first.place),),
        f"{START_ALIKE} Then update it in the same way on every rank.",
    )


def print_finding(rank: int, evidence: Evidence) -> None:
    """Under torchrun no process sees all the ranks, so each says what it can tell alone."""
    if isinstance(evidence, Finding) and evidence.kind != "fault" and not evidence.is_silenced:
        print(_warning_text(evidence, (rank,)), flush=True)


def _warning_text(finding: Finding, ranks: Ranks) -> str:
    what = finding.what.replace("{ranks}", name_ranks(ranks))
    lines = [f"  {label} {place}" for label, place in finding.lines]
    return "\n".join([_fill(f"Warning: {what}"), *lines, _fill(finding.cure)])


def _fill(text: str) -> str:
    return textwrap.fill(text, WIDTH, break_on_hyphens=False)
