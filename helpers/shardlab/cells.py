"""The notebook that this process serves: its shell, and its cells as source files."""

import linecache
import re
import sys
from pathlib import Path
from typing import Any


def notebook_shell() -> Any:
    """The IPython shell if this process is a Jupyter kernel, else None."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    return shell if getattr(shell, "kernel", None) else None


def show_markdown(markdown: str, plain: str) -> None:
    """A notebook renders `markdown`. Anywhere else, `plain` is printed."""
    if notebook_shell():
        from IPython.display import display  # slow to import, and a notebook has it already

        display({"text/plain": plain, "text/markdown": markdown}, raw=True)
    else:
        print(plain)


def cell_sources() -> dict[str, Any]:
    """The entries of `linecache` that have no file behind them, which is how cells are kept."""
    entries = list(linecache.cache.items())
    timeless = {name: entry for name, entry in entries if len(entry) == 4 and entry[1] is None}
    return timeless | {name: (size, None, *rest) for name, (size, _, *rest) in _old_cells().items()}


def _old_cells() -> dict[str, Any]:
    """The cells of IPython 7, which Colab has. It gives their entries a time, and no number."""
    return getattr(linecache, "_ipython_cache", {})


def _cell_name(filename: str) -> str | None:
    if not (shell := notebook_shell()):
        return None
    if hasattr(shell.compile, "format_code_name"):
        return " ".join(shell.compile.format_code_name(filename) or ()) or None
    if filename not in _old_cells():
        return None
    text, history = "".join(_old_cells()[filename][2]), shell.history_manager.input_hist_parsed
    numbers = [number for number, code in enumerate(history) if code.strip() == text.strip()]
    return f"Cell In[{numbers[-1]}]" if numbers else None


def quote_line(filename: str, line: int) -> str:
    """`Cell In[3], line 5: dist.barrier()`, or the same with a file's name."""
    place = f"{_cell_name(filename) or Path(filename).name}, line {line}"
    text = linecache.getline(filename, line).strip()
    return f"{place}: {text}" if text else place


def name_quoted_cells(text: str) -> str:
    """A rank does not know the cells' names, so its `quote_line` gives a kernel's file name."""

    def named(found: re.Match[str]) -> str:
        files = (name for name in cell_sources() if Path(name).name == found[0])
        return next(filter(None, map(_cell_name, files)), found[0])

    return re.sub(r"\b\d+\.py(?=, line \d)", named, text)


def name_cells(traceback: str) -> str:
    """Put each cell's name in place of the temporary path that the kernel made up for it."""
    places = r'File "([^"]+)"|(\S+\.py)(?=\(\d+\))'  # as a traceback and as pdb write them
    return re.sub(places, lambda found: _cell_name(found[1] or found[2]) or found[0], traceback)
