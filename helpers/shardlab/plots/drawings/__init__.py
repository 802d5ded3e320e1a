"""The lessons' diagrams. `lesson_01.py` has a function for each of lesson 01's, and so on."""

from shardlab.plots.diagrams.drawing import Drawing
from shardlab.student.lesson_files import lesson_function


def diagram(lesson: int, name: str) -> Drawing:
    """One of a lesson's diagrams, such as `diagram(1, "data_parallel")`."""
    drawing: Drawing = lesson_function(__name__, lesson, name)()
    return drawing
