"""Helps the plugins use the frameworks' private functions, which may change in any release."""

import inspect
from collections.abc import Callable
from typing import Any


def require_parameters(function: Callable[..., Any], *names: str) -> None:
    """Raise TypeError if a function's parameters have changed. The plugin must then not replace it."""
    if tuple(inspect.signature(function).parameters) != names:
        raise TypeError(f"{function.__qualname__} no longer takes ({', '.join(names)})")


def require_attributes(owner: object, *names: str) -> None:
    """Raise AttributeError if a module or class has lost a name that the plugin will use later."""
    for name in names:
        getattr(owner, name)
