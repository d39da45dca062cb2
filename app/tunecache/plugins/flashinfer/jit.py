"""Installs the part of the plugin that shares JIT modules."""

from importlib import import_module

from ..common import artifacts


def install() -> None:
    with artifacts.catch_errors():  # A release that lacks these hooks still shares its tactics.
        import_module(".modules", __package__).install()
