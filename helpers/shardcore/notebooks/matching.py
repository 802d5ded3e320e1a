"""Working out which of the instructor's cells each of the student's cells is."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from shardcore.notebooks.code import defined_names, same_text
from shardcore.notebooks.reading import StudentCell
from shardcore.notebooks.template import Cell, Role, Template


@dataclass(frozen=True)
class Match:
    template: Template
    cells: Sequence[StudentCell]
    places: list[int | None]  # for each student cell, its index in the template; None if added

    def copies(self, index: int) -> list[StudentCell]:
        return [cell for cell, at in zip(self.cells, self.places, strict=True) if at == index]

    def copies_of(self, name: str) -> list[StudentCell]:
        return self.copies([cell.name for cell in self.template.cells].index(name))

    @property
    def likeness(self) -> float:
        return likeness(self.template, self.cells)

    @property
    def is_this_notebook(self) -> bool:
        """False for a lesson or another assignment, though it may share some ids and cells."""
        names = {cell.name for cell in self.template.cells}
        labels = [cell.grade_id in names for cell in self.cells if cell.grade_id]
        if labels.count(False) > labels.count(True):
            return False
        answers = [i for i, cell in enumerate(self.template.cells) if cell.role is Role.ANSWER]
        found = [index for index in answers if index in self.places]
        if not answers:  # then the work is in the other cells, and may have changed any of them
            return any(labels) or self.likeness >= 1 / 3
        if self.likeness >= 1 / 3:
            return bool(found) or self.likeness > 2 / 3
        # Most given cells are gone. Accept it if it has most answers and little unrelated prose.
        unrelated = sum(cell.kind != "code" for cell in self.cells) - self.likeness * len(names)
        return 2 * len(found) > len(answers) and unrelated <= len(answers)


def match(template: Template, cells: Sequence[StudentCell]) -> Match:
    """Go by grade id, cell id and text; then by what an answer defines, and where it is."""
    by_name = {cell.name: i for i, cell in enumerate(template.cells)}
    by_id = {cell.node["id"]: i for i, cell in enumerate(template.cells) if "id" in cell.node}
    places = [by_name.get(cell.grade_id, by_id.get(cell.cell_id)) for cell in cells]
    _place_by_text(template, cells, places)
    _place_edited(template, cells, places, least_likeness=0.6)
    for place_answer in (_by_definitions, _by_position):
        for index, wanted in enumerate(template.cells):
            if wanted.role is Role.ANSWER and index not in places:
                for position in place_answer(template, index, cells, places):
                    places[position] = index
    _place_edited(template, cells, places, least_likeness=0)
    return Match(template, cells, places)


def likeness(template: Template, cells: Sequence[StudentCell]) -> float:
    """The share of the template's cells, other than answers, that are here word for word."""
    fixed = [c for c in template.cells if c.role is not Role.ANSWER and c.released.strip()]
    texts = {_without_spaces(cell.text) for cell in cells}
    return (
        sum(_without_spaces(cell.released) in texts for cell in fixed) / len(fixed) if fixed else 0
    )


def _without_spaces(text: str) -> str:
    return "".join(text.split())


def _place_by_text(
    template: Template, cells: Sequence[StudentCell], places: list[int | None]
) -> None:
    indices: dict[str, list[int]] = {}
    for index, cell in enumerate(template.cells):
        indices.setdefault(_without_spaces(cell.released), []).append(index)
    indices.pop("", None)
    previous = -1
    for position, found in enumerate(cells):
        if places[position] is None and (alike := indices.get(_without_spaces(found.text))):
            # Several cells may read alike, as stubs do. Take the next one that is free.
            free = [index for index in alike if index > previous and index not in places]
            if free or len(alike) == 1 or template.cells[alike[0]].role is not Role.ANSWER:
                places[position] = (free or alike)[0]
        if (place := places[position]) is not None:
            previous = place


def _place_edited(
    template: Template,
    cells: Sequence[StudentCell],
    places: list[int | None],
    least_likeness: float,
) -> None:
    """Without ids, an edited cell looks like a new one beside a deleted one.

    That goes for an open cell that the student changed, and for prose that the instructor reworded.
    """
    has_ids = not {cell.cell_id for cell in cells}.isdisjoint(
        c.node.get("id") for c in template.cells
    )
    for index, wanted in enumerate(template.cells):
        is_prose = wanted.role is Role.GIVEN and not wanted.is_code and least_likeness > 0
        if has_ids or not (wanted.role is Role.OPEN or is_prose) or index in places:
            continue
        kind = wanted.node["cell_type"]
        free = [at for at in _gap(index, places) if places[at] is None and cells[at].kind == kind]
        ours = wanted.released.split()[:200]
        ratios = {
            at: SequenceMatcher(None, ours, cells[at].text.split()[:200]).ratio()
            for at in free[:50]
        }
        best = max(ratios, key=ratios.__getitem__, default=None)
        if best is not None and ratios[best] >= least_likeness:
            places[best] = index


def _by_definitions(
    template: Template, index: int, cells: Sequence[StudentCell], places: list[int | None]
) -> list[int]:
    """The cells that define the answer's names, which may have been merged into other cells."""
    wanted = _own_names(template, template.cells[index])
    found = [
        position
        for position, (cell, place) in enumerate(zip(cells, places, strict=True))
        if cell.kind == "code"
        and (place is None or template.cells[place].role is not Role.ANSWER)
        and (place is None or not same_text(cell.text, template.cells[place].released))
        and wanted & defined_names(cell.text)
    ]
    in_place = set(_gap(index, places))
    return [position for position in found if position in in_place] or found


def _own_names(template: Template, answer: Cell) -> frozenset[str]:
    """What this answer defines and no other cell does, as the stub shows it if it does."""
    if not answer.is_code:
        return frozenset()
    others = [cell.solution for cell in template.cells if cell.is_code and cell is not answer]
    names = defined_names(answer.released) or defined_names(answer.solution)
    return names.difference(*map(defined_names, others))


def _by_position(
    template: Template, index: int, cells: Sequence[StudentCell], places: list[int | None]
) -> list[int]:
    """The unclaimed cells of the right kind between the answer's neighbours."""
    if all(place is None for place in places):
        return []
    is_code = template.cells[index].is_code
    free = [position for position in _gap(index, places) if places[position] is None]
    alike = [position for position in free if (cells[position].kind == "code") == is_code]
    following = template.cells[index + 1 : index + 2]
    if following and following[0].role is Role.ANSWER and index + 1 not in places:
        return alike[:1]  # the rest are the next answer's
    return alike[:1] if is_code else alike or free


def _gap(index: int, places: list[int | None]) -> range:
    """The positions after the nearest earlier cell of the template, and before any later one."""
    earlier = [(at, i) for i, at in enumerate(places) if at is not None and at < index]
    start = max(earlier)[1] + 1 if earlier else 0
    later = (i for i, at in enumerate(places) if i >= start and at is not None and at > index)
    return range(start, next(later, len(places)))
