"""Turns the plugins on in a Python that `tunecache run` has started, and runs the user's own `sitecustomize`.

`run` puts this folder first on PYTHONPATH. Every Python of the job imports this file, however old it is, so
the file must have no syntax that Python 2 rejects.
"""

import os
import sys

# The job's environment may hold another release of tunecache, which must stay importable under its own name.
_PACKAGE = "_tunecache_plugins"
_FOLDER = os.path.dirname(os.path.abspath(__file__))


def _watch_for_frameworks():  # type: () -> None
    package = type(sys)(_PACKAGE)
    package.__path__ = [os.path.dirname(os.path.dirname(_FOLDER))]
    sys.modules[_PACKAGE] = package
    # An installed tunecache may have started from its .pth file. These plugins match the agent, so they win.
    sys.meta_path[:] = [finder for finder in sys.meta_path if not hasattr(finder, "tunecache_package")]
    __import__(_PACKAGE + ".bootstrap.hook", fromlist=["watch"]).watch()


def _run_shadowed_sitecustomize():  # type: () -> None
    # The folder goes back on the path afterwards, because Inductor passes `sys.path` on to its workers.
    places = [(index, path) for index, path in enumerate(sys.path) if os.path.abspath(path) == _FOLDER]
    for index, _ in reversed(places):
        del sys.path[index]
    this_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this_module)
        for index, path in places:
            sys.path.insert(index, path)


try:
    if sys.hexversion >= 0x030A0000 and _PACKAGE not in sys.modules:
        _watch_for_frameworks()
finally:
    _run_shadowed_sitecustomize()
