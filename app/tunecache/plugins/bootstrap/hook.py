"""Installs each plugin when its framework is imported.

`watch` is called as Python starts: by `site/sitecustomize.py` under `run`, and by `tunecache.pth` if
TUNECACHE_PLUGINS is set. This reaches Inductor's compile workers too. Unlike a framework's own variables,
it cannot crash a Python that lacks tunecache.
"""

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

from .frameworks import FRAMEWORKS, PLUGINS, PLUGINS_VARIABLE, Framework, PluginSelection


def watch() -> None:
    # In a virtual environment, Python reads each .pth file twice.
    if _active_package():
        return
    selection = PluginSelection(os.environ)
    if unknown := selection.unknown_words:
        _warn(f"{PLUGINS_VARIABLE} has {unknown[0]!r}, but takes all, none, or any of {', '.join(PLUGINS)}.")
    awaited = {
        module: framework
        for framework in FRAMEWORKS
        if framework.plugin in selection.plugins
        for module in framework.modules
    }
    if awaited:
        sys.meta_path.insert(0, _ImportHook(awaited))
    for module in [module for module in awaited if module in sys.modules]:
        _install(awaited.pop(module), module)


def enable(settings: dict[str, object], token: str | None) -> None:
    """Turn the plugins on in a Python that is already running, and in those that it starts."""
    os.environ[PLUGINS_VARIABLE] = PluginSelection(os.environ).setting
    # Under `tunecache run`, its own copy of the plugins is already on.
    package = _active_package() or _ImportHook.tunecache_package
    import_module(f"{package}.common.connection").enable(settings, token)
    watch()


def _active_package() -> str | None:
    """Return the name of the copy of this package whose plugins are on, or None if none are."""
    packages = (getattr(type(finder), "tunecache_package", None) for finder in sys.meta_path)
    return next(filter(None, packages), None)


class _ImportHook:
    """An import finder that installs a plugin right after its framework's module has loaded."""

    tunecache_package = __name__.rsplit(".", 2)[0]

    def __init__(self, awaited: dict[str, Framework]) -> None:
        self._awaited = awaited

    def find_spec(self, name: str, path: object, target: ModuleType | None = None) -> ModuleSpec | None:
        """Return the spec that the other finders return, with a loader that also installs the plugin."""
        if (framework := self._awaited.pop(name, None)) is None:
            return None
        from importlib.util import find_spec

        try:
            spec = None if name in sys.modules else find_spec(name)
        finally:
            self._awaited[name] = framework  # The caller may only be asking whether it is installed.
        if spec is None or spec.loader is None or not hasattr(spec.loader, "exec_module"):
            return None
        load = spec.loader.exec_module

        def load_and_install(module: ModuleType) -> None:
            load(module)
            if module.__name__ == name and name in self._awaited:
                _install(self._awaited.pop(name), name)

        try:
            spec.loader.exec_module = load_and_install  # type: ignore[method-assign]
        except AttributeError:
            _warn(f"the {framework.plugin} plugin is off, since {name} has a loader that cannot be hooked.")
        return spec


def _install(framework: Framework, module: str) -> None:
    try:
        import_module(f"..{framework.modules[module]}", __package__).install()
    except Exception as error:
        plugin = framework.plugin
        _warn(f"the {plugin} plugin is off, since this release lacks a hook that it needs ({error!r}).")
        return
    from ..common import connection

    connection.notify("installed", plugin=framework.plugin)


def _warn(message: str) -> None:
    from ..common.reports import warn

    warn(message)
