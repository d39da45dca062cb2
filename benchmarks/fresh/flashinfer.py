"""The workload that builds one of FlashInfer's attention modules with nvcc."""

from collections.abc import Iterator
from functools import partial

from benchmarks.fresh.trial import FRESH, NO_CACHE, RESTART, Setting, Trial
from benchmarks.results import Result
from tests.support import cuda


def measure(setting: Setting) -> Iterator[Result]:
    trial = Trial(setting, "A FlashInfer attention module", "with_flashinfer.py")
    trial.variables |= cuda.flashinfer_variables(setting.fleet.folder, has_gpu=setting.device == "cuda")
    trial.warm_up("import flashinfer")
    trial.run_cold()
    trial.run_warm({RESTART: partial(trial.run, machine=trial.plain, hits=True)})
    yield trial.compare_processes(FRESH, RESTART, 1.2)
    yield trial.compare_compiles(NO_CACHE, None)
    yield from trial.common_results()
