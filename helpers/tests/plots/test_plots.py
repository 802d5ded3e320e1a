import pytest
import torch
import torch.distributed as dist
from matplotlib.colors import to_hex

from shardlab import launch, measure, plots, replay, wall_clock

pytestmark = pytest.mark.ranks


@pytest.fixture(scope="module")
def meters():
    def step():
        rank = dist.get_rank()
        with measure() as meter:
            weight = torch.zeros(1000 * (rank + 1))
            meter.label("weights", weight)
            if rank:
                dist.recv(torch.zeros(500), 0)
            with meter.span("F", 0):
                pass
            if not rank:
                dist.send(torch.zeros(500), 1)
        return meter

    return launch(step, world_size=2)


def test_bars_are_as_tall_as_the_readings_in_the_colour_of_their_kind(meters):
    picture = plots.memory_by_rank(meters)
    [panel] = picture.figure.axes
    assert [bar.get_height() for bar in panel.patches] == [4, 8]
    assert to_hex(panel.patches[0].get_facecolor()) == plots.KIND_COLOURS["weights"].lower()
    assert panel.get_ylabel() == "memory held (kB)"
    assert "6.0 kB to 10.0 kB" in plots.memory_by_rank(meters, at="peak").alt


def test_memory_over_time_marks_the_peak(meters):
    picture = plots.memory_over_time({"first": meters[0], "second": meters[1]})
    assert [panel.lines[0].get_ydata()[0] for panel in picture.figure.axes] == [6, 10]


def test_traffic_runs_from_the_row_to_the_column(meters):
    assert plots.traffic(meters).figure.axes[0].images[0].get_array().tolist() == [[0, 2], [0, 0]]


def test_a_dict_of_meters_by_rank_is_one_run_and_anything_else_in_a_run_is_explained(meters):
    for draw in plots.traffic, plots.memory_by_rank:
        assert draw(dict(enumerate(meters))).alt == draw(meters).alt
    with pytest.raises(TypeError, match="pick the meter"):
        plots.traffic([(meter, 1.5) for meter in meters])


def test_a_timeline_has_a_bar_for_each_span_and_wall_clock_words_hold_no_time(meters):
    picture = plots.timeline(replay(meters))
    assert [(bar.get_x(), bar.get_width()) for bar in picture.figure.axes[0].patches] == [
        (0, 1),
        (1, 1),
    ]
    assert "50% idle" in picture.alt
    assert not any(map(str.isdigit, plots.timeline(wall_clock(meters)).alt))


def test_pieces_are_placed_by_their_values():
    full = torch.arange(6).view(2, 3)
    panels = plots.pieces(full, [full[:, 0], None]).figure.axes
    masks = [panel.collections[0].get_array().tolist() for panel in panels]
    assert masks == [[[1, 0, 0], [1, 0, 0]], [[0, 0, 0], [0, 0, 0]]]
    with pytest.raises(ValueError, match="are equal"):
        plots.pieces(torch.ones(4), [torch.ones(2)])


def test_a_title_stays_text_in_the_alt_text(meters):
    html = plots.traffic({'"><script>': meters})._repr_mimebundle_()["text/html"]
    assert html.startswith('<img alt="A grid')
    assert "<script>" not in html
