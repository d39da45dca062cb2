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

from ..protocol import variables
from .frameworks import FRAMEWORKS, PLUGINS, PLUGINS_VARIABLE, Framework, PluginSelection

installed: set[str] = set()  # These are the modules of the plugins whose `install` has succeeded.


def watch() -> None:
    # In a virtual environment, Python reads each .pth file twice.
    if _active_package():
        return
    selection = PluginSelection(os.environ)
    if unknown := selection.unknown_words:
        _warn(f"{PLUGINS_VARIABLE} has {unknown[0]!r}, but takes all, none, or any of {', '.join(PLUGINS)}.")
    # An agent must also learn of a framework whose plugin is turned off.
    if selection.plugins or variables.AGENT_VARIABLE in os.environ:
        hook = _ImportHook(selection.plugins)
        sys.meta_path.insert(0, hook)
        hook.catch_up()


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

    def __init__(self, plugins: list[str]) -> None:
        self._plugins = plugins
        self._awaited = {
            name: framework for framework in FRAMEWORKS for name in (framework.package, *framework.modules)
        }

    def catch_up(self) -> None:
        """Handle the frameworks that have been imported already."""
        for name in [name for name in self._awaited if sys.modules.get(name)]:
            _notify("importing")
            self._install(name)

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
            is_awaited = getattr(module, "__name__", None) == name  # A loader may serve many modules.
            if is_awaited:
                # The agent takes a framework's library that it has not been told of for a lack of plugins.
                _notify("importing")
            load(module)
            if is_awaited:
                self._install(name)

        try:
            spec.loader.exec_module = load_and_install  # type: ignore[method-assign]
        except (AttributeError, TypeError):
            _report_failure(framework, f"{name} has a loader that cannot be hooked")
        return spec

    def _install(self, name: str) -> None:
        framework = self._awaited.pop(name, None)
        if framework is None or name not in framework.modules:
            return
        if framework.plugin not in self._plugins:
            _notify("turned_off", plugin=framework.plugin)
            return
        try:
            import_module(f"..{framework.modules[name]}", __package__).install()
        except Exception as error:
            if interruptions := _load("protocol.interruptions"):
                interruptions.reraise_if_from_signal_handler(error)
            _report_failure(framework, f"this release lacks a hook that it needs ({error!r})")
        else:
            installed.add(framework.modules[name])
            _notify("installed", plugin=framework.plugin)


def _report_failure(framework: Framework, reason: str) -> None:
    _warn(f"the {framework.plugin} plugin is off, since {reason}.")
    _notify("failed_to_install", plugin=framework.plugin)


def _notify(method: str, **arguments: str) -> None:
    if connection := _load("common.connection"):
        connection.notify(method, **arguments)


def _warn(message: str) -> None:
    if reports := _load("common.reports"):
        reports.warn(message)


def _load(name: str) -> ModuleType | None:
    """Import a module of the plugins. That fails if the program has replaced a standard one that it needs."""
    try:
        return import_module(f"..{name}", __package__)
    except Exception:
        return None
