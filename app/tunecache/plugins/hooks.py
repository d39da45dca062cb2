"""A private function that a plugin replaces may change in any release, and must then be left alone."""

import inspect
from collections.abc import Callable
from typing import Any


def require_parameters(function: Callable[..., Any], *names: str) -> None:
    if tuple(inspect.signature(function).parameters) != names:
        raise TypeError(f"{function.__qualname__} no longer takes ({', '.join(names)})")
