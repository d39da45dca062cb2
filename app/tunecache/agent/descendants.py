"""Finds the processes of a job that use a framework without the plugins.

Such a process cannot report itself, and there are many ways to become one: `python -I`, an emptied
environment, another `sitecustomize` or a sandbox. So the agent looks from outside, through Linux's /proc, for
a framework's native library in a program whose import hook has not called.
"""

import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# Helion and FlashInfer load one of these too. Loading any of them takes longer than the shortest pause.
# The mapping must be executable, since a linker maps the libraries that it only reads.
_LIBRARY = re.compile(rb" r-xp .*/(libtriton\.|libtorch_python\.|jaxlib/)")
_PACKAGES = {b"libtriton.": "triton", b"libtorch_python.": "torch", b"jaxlib/": "jax"}
_SHORTEST_PAUSE_SECONDS = 0.1
_COST_FACTOR = 100  # For a job with many processes, looking takes at most a hundredth of a core.
_SET_CHILD_SUBREAPER = 36  # This is an operation of Linux's prctl.


class Descendants:
    """The processes that the command has started on this machine."""

    def __init__(self) -> None:
        self._hooked: set[bytes] = set()
        self._found: set[tuple[bytes, str]] = set()
        self._known: set[int] = set()
        # A script that has become `run` through `exec` may have started these, which are no part of the job.
        self._earlier_children = set(_children(os.getpid())) if _can_see_children() else set()
        # Some process may have been hidden, since it is another user's or the system does not show it.
        self.has_blind_spot = not _can_see_children()

    def record_hook(self, process: int | None) -> None:
        """Note that the import hook is at work in a process, and thus in its forks."""
        with suppress(OSError):
            self._hooked.add(_program_id(process or 0))

    def are_any_left_unseen(self) -> bool:
        """Return whether the command has left a process running, although no framework has been imported."""
        if _can_see_children() and not self._hooked:
            for child in self._own_children():
                with suppress(OSError):
                    if _read(child, "maps"):  # A zombie has none.
                        return True
        return False

    def without_plugins(self) -> set[str]:
        """Return the packages that were loaded where no hook has called, then or later."""
        return {package for program, package in list(self._found) if program not in self._hooked}

    def watch(self, ending: threading.Event) -> Iterator[tuple[str, str]]:
        """Yield each package that is seen without the plugins, and the name of its process."""
        pause = _SHORTEST_PAUSE_SECONDS
        while _can_see_children() and not ending.wait(pause):
            started = time.thread_time()
            for process in self._list():
                with suppress(OSError):  # It has just ended.
                    yield from self._inspect(process)
            pause = max(_SHORTEST_PAUSE_SECONDS, _COST_FACTOR * (time.thread_time() - started))

    def _own_children(self) -> set[int]:
        return set(_children(os.getpid())) - self._earlier_children

    def _list(self) -> set[int]:
        # A process whose parent has ended is no longer anyone's child here, so the known ones are kept.
        waiting, self._known = [*self._known, *self._own_children()], set()
        while waiting:
            if (process := waiting.pop()) not in self._known:
                with suppress(OSError):
                    waiting += _children(process)
                    self._known.add(process)
        return self._known

    def _inspect(self, process: int) -> Iterator[tuple[str, str]]:
        try:
            program = _program_id(process)
            libraries = [] if program in self._hooked else _LIBRARY.findall(_read(process, "maps"))
        except PermissionError:
            self.has_blind_spot |= bool(_read(process, "cmdline"))  # That of a zombie is empty.
            return
        # The hook may have called, or another program have started, while the mappings were being read.
        if libraries and program not in self._hooked and _program_id(process) == program:
            name = _read(process, "comm").decode(errors="replace").strip()
            for package in sorted({_PACKAGES[library] for library in libraries}):
                self._found.add((program, package))
                yield package, f"{name} (process {process})"


def adopt_orphans() -> None:
    """Become the parent of the job's daemons, which may otherwise detach before they have been seen."""
    if _can_see_children():
        with suppress(ImportError):
            import ctypes  # It is slow to load, and only a strict run needs it.

            ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def _can_see_children() -> bool:
    """In a PID namespace that has not mounted its own /proc, this process is under another number there."""
    return Path(f"/proc/self/task/{os.getpid()}/children").exists()


def _children(process: int) -> list[int]:
    children: list[int] = []
    for thread in Path(f"/proc/{process}/task").iterdir():
        with suppress(OSError):
            children += map(int, (thread / "children").read_bytes().split())
    return children


def _program_id(process: int) -> bytes:
    """Return what identifies one start of a program. Like the import hook, it outlives `fork` but not `exec`.

    The kernel's auxiliary vector holds addresses that are chosen at random for each start.
    """
    return _read(process, "auxv")


def _read(process: int, name: str) -> bytes:
    return Path(f"/proc/{process}/{name}").read_bytes()
