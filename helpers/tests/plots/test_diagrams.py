from xml.etree import ElementTree

import pytest

from shardlab import plots
from shardlab.plots.diagrams.drawing import Drawing
from shardlab.plots.diagrams.layout import branches, grid, ring, row
from shardlab.plots.diagrams.parts import bar, block, lanes, tensor

ALT = 'A drawing with "quotes" and <brackets> in its alt text.'


def test_labels_and_alt_text_stay_text():
    drawing = Drawing(row(branches(block("a < b & c"), ""), ring(["<x>", "y"])), ALT)
    assert {"a < b & c", "<x>"} <= set(ElementTree.fromstring(drawing.svg()).itertext())
    assert "<brackets>" not in drawing._repr_html_()


def test_a_long_label_makes_room_for_itself():
    short, long = (row(tensor(name), tensor("b")) for name in ("a", "a much longer name"))
    assert long.width > short.width + 60


@pytest.mark.parametrize(
    ("draw", "words"),
    [
        (lambda: Drawing(row(*[block("wide")] * 30), ALT), "divide it in two"),
        (lambda: Drawing(block("a"), "A block."), "alt text"),
        (lambda: bar([("a long label", 1, "weights")], 10), "does not fit"),
        (lambda: lanes({"a": [(0, 2, "", "data"), (1, 3, "", "data")]}), "overlap"),
        (lambda: tensor(kind="wieghts"), "weights, gradients"),
        (lambda: tensor(held=1), "needs split"),
        (lambda: tensor(split="rows", held=4), "4 parts"),
        (lambda: grid([["a"], ["b", "c"]]), "same number"),
        (lambda: plots.diagram(1, "nothing"), "data_parallel"),
    ],
)
def test_what_would_be_drawn_badly_is_refused(draw, words):
    with pytest.raises(ValueError, match=words):
        draw()
