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
