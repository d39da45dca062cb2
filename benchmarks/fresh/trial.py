"""Runs one program with each contender, checks every run, and compares their medians."""

import subprocess
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import click

import tunecache
from benchmarks import report, timing
from benchmarks.fresh.fleet import DISTANCE_MS, Fleet
from benchmarks.fresh.machine import Machine, Run, common_environment
from benchmarks.results import Comparison, Figure, Result, Table, at_most

NO_CACHE = "no cache"
FIRST = "tunecache, first machine"
FRESH = "tunecache, fresh machine"
DISTANT = f"tunecache, fresh machine {DISTANCE_MS} ms away"
PUBLISHER_RESTART = "tunecache, restart of the first machine"
READER_RESTART = "tunecache, restart of a fresh machine"
RESTART = "a warm restart without tunecache"

_PROGRAMS = Path(__file__).with_name("programs")


@dataclass(frozen=True, slots=True)
class Setting:
    """Where and how often a workload runs."""

    fleet: Fleet
    python: str
    device: str
    rounds: int
    redis_url: str | None


class Trial:
    """The runs of one program. Each is printed, and checked against the first, which has no cache."""

    def __init__(
        self, setting: Setting, title: str, program: str, *arguments: str, is_tuned: bool = False
    ) -> None:
        self.setting, self.title = setting, title
        self.command = [setting.python, _PROGRAMS / program, setting.device, *arguments]
        self.variables = {"JAX_PLATFORMS": setting.device}  # Every run gets these.
        self.runs: dict[str, list[Run]] = defaultdict(list)
        # Machines that tune can choose different kernels, which round differently. On a GPU, all tune.
        # Even one kernel's sums vary a little, if its threads add atomically.
        self._tolerance = 1e-2 if setting.device == "cuda" else 1e-3 if is_tuned else 1e-5
        self._expected: dict[Sequence[str], Sequence[Sequence[float]]] = {}
        self._namespace = ""
        self.plain, self._first, self._reader = (self.new_machine() for _ in range(3))

    def new_machine(self, path: Path | None = None) -> Machine:
        return Machine(self.setting.fleet.folder, path=path)

    def warm_up(self, code: str) -> None:
        """Run `code` and compile the plugins, so that no contender pays for a cold disk or for bytecode."""
        plugins = str(Path(tunecache.__file__).with_name("plugins"))
        code += f"\nimport compileall; compileall.compile_dir({plugins!r}, quiet=1)"
        variables = common_environment() | self.variables
        subprocess.run([self.setting.python, "-c", code], env=variables, check=True)

    def prepare(
        self,
        name: str,
        machine: Machine,
        variables: Mapping[str, str] | None = None,
        arguments: Sequence[str] = (),
    ) -> Run:
        """Run the program and check its outputs, but leave it out of the results."""
        variables = {**self.variables, **(variables or {})}
        run = machine.run([*self.command, *arguments], variables)
        times = f"compile {run.compile_seconds:.3f} s, process {run.process_seconds:.3f} s"
        line = f"{self.title}; {name}: {times}, misses: {run.misses}, artifacts: {_artifacts(run)}"
        click.echo("\n".join([line, *run.warnings]), err=True)
        uncached = self._expected.setdefault(tuple(arguments), run.outputs)
        for actual, expected in zip(run.outputs, uncached, strict=True):
            limit = self._tolerance * max(map(abs, expected))
            is_equal = all(abs(one - other) <= limit for one, other in zip(actual, expected, strict=True))
            assert is_equal, f"{self.title}: {name} gave {actual[:5]}, and the uncached run {expected[:5]}."
        return run

    def run(
        self,
        name: str,
        machine: Machine,
        variables: Mapping[str, str] | None = None,
        arguments: Sequence[str] = (),
        *,
        hits: bool,
    ) -> Run:
        """Measure a contender. If `hits` is set, the framework must find everything in a cache."""
        run = self.prepare(name, machine, variables, arguments)
        assert not (hits and run.misses), f"{self.title}: {name} missed its cache."
        self.runs[name].append(run)
        return run

    def with_tunecache(self, token: str, url: str | None = None) -> dict[str, str]:
        fleet = self.setting.fleet
        return {
            "TUNECACHE_URL": url or fleet.url,
            "TUNECACHE_TOKEN": token,
            "TUNECACHE_NAMESPACE": self._namespace,
            **({"SSL_CERT_FILE": str(fleet.certificate)} if fleet.certificate else {}),
        }

    def run_cold(self) -> None:
        """Alternate empty machines without and with tunecache. The last of each stays, with its caches."""

        def run_plain() -> None:
            with self.plain:
                self.plain = self.new_machine()
            assert self.run(NO_CACHE, self.plain, hits=False).misses, "An empty machine found a cache."

        def run_first() -> None:
            with self._first:
                self._first = self.new_machine()
            self._namespace = self.setting.fleet.server.namespace().name
            variables = self.with_tunecache(self.setting.fleet.publish_token)
            assert self.run(FIRST, self._first, variables, hits=False).count("artifacts_shared")

        timing.alternate({NO_CACHE: run_plain, FIRST: run_first}, self.setting.rounds, warm_up=0)

    def run_warm(self, others: Mapping[str, Callable[[str], object]]) -> None:
        """Alternate tunecache's hits with other contenders, each of which is called with its name."""
        fleet = self.setting.fleet

        def run_fresh(name: str, url: str) -> None:
            with self._reader:
                self._reader = self.new_machine()
            run = self.run(name, self._reader, self.with_tunecache(fleet.read_token, url), hits=True)
            assert run.count("artifacts_reused"), f"{self.title}: {name} reused no code."
            assert run.count("artifact_bytes_downloaded"), f"{self.title}: {name} already had the code."

        sides = {FRESH: partial(run_fresh, url=fleet.url), DISTANT: partial(run_fresh, url=fleet.distant_url)}
        if RESTART in others:
            reading, publishing = map(self.with_tunecache, (fleet.read_token, fleet.publish_token))
            sides[READER_RESTART] = lambda name: self.run(name, self._reader, reading, hits=True)
            sides[PUBLISHER_RESTART] = lambda name: self.run(name, self._first, publishing, hits=True)
        sides |= others
        calls = {name: partial(side, name) for name, side in sides.items()}
        timing.alternate(calls, self.setting.rounds, warm_up=0)

    def compile_ms(self, name: str) -> float:
        return 1000 * median(run.compile_seconds for run in self.runs[name])

    def process_ms(self, name: str) -> float:
        return 1000 * median(run.process_seconds for run in self.runs[name])

    def compare_compiles(
        self, baseline: str, target: float | None, *, ours: str = FRESH, work: str = "fresh machine"
    ) -> Comparison:
        times = self.compile_ms(ours), self.compile_ms(baseline)
        return Comparison(f"{work}: compile", baseline, "ms", *times, at_most(target) if target else None)

    def compare_processes(self, ours: str, baseline: str, target: float) -> Comparison:
        work = f"{ours.removeprefix('tunecache, ')}: whole process"
        return Comparison(
            work, baseline, "ms", self.process_ms(ours), self.process_ms(baseline), at_most(target)
        )

    def common_results(self) -> Iterator[Result]:
        """Yield the comparisons that every workload has, and the times of all its contenders."""
        yield self.compare_processes(DISTANT, FRESH, 1.5)
        yield self.compare_processes(FIRST, NO_CACHE, 1.05)
        if RESTART in self.runs:
            yield self.compare_processes(PUBLISHER_RESTART, RESTART, 1.1)
            yield self.compare_processes(READER_RESTART, RESTART, 1.1)
        rows = [
            (
                name,
                f"{self.compile_ms(name):,.0f} ms",
                f"{self.process_ms(name):,.0f} ms",
                _artifacts(runs[-1]),
            )
            for name, runs in self.runs.items()
        ]
        yield Table((self.title, "Compile", "Whole process", "Artifacts"), rows)
        setting = self.setting
        yield Figure(
            "set-up",
            f"{self.runs[NO_CACHE][0].release}, device `{setting.device}`, {report.processor()}, "
            f"{'TLS' if setting.fleet.certificate else 'plain HTTP'}, rounds: {setting.rounds}",
        )


def _artifacts(run: Run) -> str:
    if not run.summary:
        return "none"
    moved = run.count("artifact_bytes_downloaded") + run.count("artifact_bytes_uploaded")
    counts = [f"{run.count(f'artifacts_{what}')} {what}" for what in ("reused", "built", "shared")]
    return f"{', '.join(counts)}, {moved / 1000:,.0f} KB moved"
