"""Takes the hook of `checks.forbidden` off while the tap or a meter does its own work.

On Python 3.11 a profile hook halves the speed of all the code under it, most of which is ours.
Later versions rewrite every running function when the hook changes, which would cost more.
"""

import functools
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
Mode = TypeVar("Mode", bound=type)


def unprofiled(function: Function) -> Function:
    """Only for a function under which nothing but one of torch's operators runs."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if type(hook := sys.getprofile()) is not FunctionType:  # none, or one such as cProfile's
            return function(*args, **kwargs)
        sys.setprofile(None)
        try:
            return function(*args, **kwargs)
        finally:
            sys.setprofile(hook)

    return cast(Function, wrapper) if sys.version_info < (3, 12) else function


def unprofiled_mode(mode: Mode) -> Mode:
    """For a dispatch mode's class. torch has by now put two wrappers of its own on the method."""
    mode.__torch_dispatch__ = unprofiled(mode.__torch_dispatch__)  # type: ignore[attr-defined]
    return mode
