"""Checks that a framework's release has the private names that its plugin uses.

A plugin lists them in `NEEDS`, and its `install` calls `require(NEEDS)` before it changes anything. The
import hook turns the error into one warning, so a release that the plugin cannot serve stays as it was.
"""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType
from typing import Any

# This lists, for each of a framework's modules and classes, the names that the plugin uses:
#
#     "name"             an attribute of the module or class
#     "name(self, key)"  a function with exactly these parameters, or with more if the last is "..."
#     "self.name"        an attribute of the class's instances
Needs = Mapping[Any, Iterable[str]]


def require(needs: Needs) -> None:
    """Raise an error that names the first thing that this release lacks."""
    for owner, names in needs.items():
        for name in names:
            if not _has(owner, name):
                raise AttributeError(f"{owner.__name__} has no {name}")


def _has(owner: Any, need: str) -> bool:
    if need.startswith("self."):
        return need.removeprefix("self.") in _instance_attributes(owner)
    name, is_function, listed = need.removesuffix(")").partition("(")
    if name not in dir(owner) and not hasattr(owner, name):  # Some descriptors work only on an instance.
        return False
    if not is_function:
        return True
    wanted = listed.replace(",", " ").split()
    actual = list(inspect.signature(getattr(owner, name)).parameters)
    return actual[: len(wanted) - 1] == wanted[:-1] if "..." in wanted else actual == wanted


def _instance_attributes(owner: type) -> Iterator[str]:
    """Yield the fields that a class declares, and the names that its methods mention.

    There is no instance to look at yet, and building one could start the GPU.
    """
    for base in owner.__mro__:
        yield from getattr(base, "__dataclass_fields__", ())
        for member in vars(base).values():
            if inspect.isfunction(member):
                yield from _mentioned_names(getattr(inspect.unwrap(member), "__code__", None))


def _mentioned_names(code: object) -> Iterator[str]:
    if isinstance(code, CodeType):
        yield from code.co_names
        for constant in code.co_consts:
            yield from _mentioned_names(constant)
