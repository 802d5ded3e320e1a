"""Shows a problem's Markdown in a notebook, and as wrapped text anywhere else."""

import re
import shutil
import textwrap

from shardlab.cells import show_markdown

WIDEST = 100


def as_text(markdown: str) -> str:
    """Prose is wrapped, and a fenced block is indented and otherwise left as it is."""
    width = min(shutil.get_terminal_size((WIDEST, 0)).columns, WIDEST)
    lines, is_fenced = [], False
    for line in markdown.splitlines():
        if line.startswith("```"):
            is_fenced = not is_fenced
        elif is_fenced:
            lines.append(f"    {line}".rstrip())
        else:
            indent = "   " if re.match(r"\d\. ", line) else ""
            prose = line.replace("**", "")
            # A term such as all-reduce stays on one line.
            lines.append(
                textwrap.fill(prose, width, subsequent_indent=indent, break_on_hyphens=False)
            )
    return "\n".join(lines)


def show(markdown: str) -> None:
    show_markdown(markdown, as_text(markdown))
