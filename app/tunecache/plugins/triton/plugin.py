"""Installs the parts of the plugin."""

from importlib import import_module

from ..common import artifacts
from . import autotuner


def install() -> None:
    autotuner.install()
    for part in ("kernels", "c_modules"):
        with artifacts.catch_errors():  # A release that lacks their hooks still shares its tuning results.
            import_module(f".{part}", __package__).install()
