"""Keeps the job's modules from taking the place of those that tunecache imports.

PYTHONPATH and the working directory belong to the job. They may hold another release of any library, or a
file that is named like a standard module. Until they are off the path, this imports next to nothing.
"""

import os
import sys

import tunecache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec


def set_jobs_folders_aside() -> None:
    """Take every folder that comes before the standard library off the path, except tunecache's own."""
    standard = os.path.dirname(os.__file__)
    if standard not in sys.path:
        return  # This is a bundled application, which has no such folders.
    own = os.path.dirname(os.path.abspath(tunecache.__path__[0]))
    start = sys.path.index(standard)
    first = [os.path.abspath(folder) for folder in sys.path[:start]]
    jobs = [folder for folder in first if folder not in (own, os.path.join(standard, "lib-dynload"))]
    sys.path[:start] = [folder for folder in first if folder not in jobs]
    # The job's `sitecustomize` has already run, and may have imported anything.
    for name, module in list(sys.modules.items()):
        places = tuple(os.path.join(folder, name.partition(".")[0]) + end for folder in jobs for end in "/.")
        if name != "__main__" and str(getattr(module, "__file__", "")).startswith(places):
            del sys.modules[name]
    sys.meta_path.append(_LastResort(list(filter(_has_installed_packages, jobs))))


def _has_installed_packages(folder: str) -> bool:
    try:
        return any(name.endswith((".dist-info", ".egg-info")) for name in os.listdir(folder))
    except OSError:
        return False


class _LastResort:
    """Finds the dependencies that are nowhere else, since Spack and Nix supply them through PYTHONPATH."""

    def __init__(self, folders: list[str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        from importlib.machinery import PathFinder

        # The standard library tries to import its modules for other platforms.
        if path is not None or name in sys.stdlib_module_names:
            return None
        return PathFinder.find_spec(name, self._folders)
