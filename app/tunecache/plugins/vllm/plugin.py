"""Installs the sharing of vLLM's bundles, when vLLM first loads its compiler."""

from importlib import import_module

from ..bootstrap import hook


def install() -> None:
    # A warm vLLM may never import this module, and Inductor's plugin must see what a bundle loads.
    import_module("torch._inductor.compile_fx")
    if "inductor.compiler" in hook.installed:  # Only that plugin knows which choices a graph holds.
        from . import bundles

        bundles.install()
