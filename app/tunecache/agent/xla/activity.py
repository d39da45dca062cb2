"""What XLA has done in all of a job's processes, apart from the keys that it has used."""

from dataclasses import dataclass, field
from pathlib import Path

from tunecache.core.entries import Submission


@dataclass(slots=True)
class CompileTimes:
    """The time of JAX's compiles. XLA does not say how much of it went to tuning."""

    tuning_compiles: int = 0
    tuning_compile_seconds: float = 0.0
    other_compiles: int = 0
    other_compile_seconds: float = 0.0

    def add(self, seconds: float, *, has_tuned: bool) -> None:
        if has_tuned:
            self.tuning_compiles += 1
            self.tuning_compile_seconds = round(self.tuning_compile_seconds + seconds, 3)
        else:
            self.other_compiles += 1
            self.other_compile_seconds = round(self.other_compile_seconds + seconds, 3)


@dataclass(slots=True)
class XlaActivity:
    """The facts from which a job's report and its verdict are made."""

    # For each workspace in which XLA has compiled, this says whether a whole dump has shown its hits.
    used_workspaces: dict[Path, bool] = field(default_factory=dict)
    has_left_no_trace: bool = False  # The job has ended, and may have used XLA out of the agent's sight.
    has_tuned: bool = False
    has_weaker_search: bool = False
    failed_compiles: int = 0
    compile_times: CompileTimes = field(default_factory=CompileTimes)
    toolchain: str | None = None  # The JAX plugin has reported this.
    devices: dict[str, None] = field(default_factory=dict)  # These are the JAX plugin's readable names.

    # XLA used these results, but neither found them in a directory nor wrote them there.
    from_elsewhere: dict[str, Submission] = field(default_factory=dict)
    retuned: set[str] = field(default_factory=set)  # XLA was given these, and tuned them all the same.
    # This is true if both are normal: other ranks tune too, XLA may not write, or compiles have overlapped.
    expects_other_sources: bool = False
    invalid_files: set[str] = field(default_factory=set)
    unknown_files: set[str] = field(default_factory=set)  # No known release gives a file such a name.

    @property
    def are_hits_known(self) -> bool:
        return all(list(self.used_workspaces.values())) and not self.has_left_no_trace
