"""The workloads, each with the alternatives that its users have, and its targets."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from benchmarks.fresh import flashinfer
from benchmarks.fresh.machine import Run
from benchmarks.fresh.trial import FRESH, NO_CACHE, RESTART, Setting, Trial
from benchmarks.results import Figure, Result

_REDIS = "PyTorch's Redis caches"
_MEGA_CACHE = "Mega-Cache"
_COPY = "a copied directory"
_CHANGED_COPY = "a copied directory, one layer changed"
_CHANGED = "tunecache, fresh machine, one layer changed"
_IMPORT_PYTORCH = "import torch._inductor.compile_fx"
_DOWNLOAD_DISTILBERT = """
import transformers
transformers.logging.set_verbosity_error()
transformers.AutoModel.from_pretrained("distilbert/distilbert-base-uncased")
"""


def transformer(title: str, work: str, setting: Setting) -> Iterator[Result]:
    trial = Trial(setting, title, "with_pytorch.py", work)
    trial.warm_up(_IMPORT_PYTORCH)
    trial.run_cold()
    saved = (trial.plain.disk / "mega-cache.saved").read_bytes()

    def run_mega_cache(name: str) -> None:
        with trial.new_machine(trial.plain.path) as machine:
            (machine.disk / "mega-cache").write_bytes(saved)
            trial.run(name, machine, hits=True)

    def run_redis(name: str) -> None:
        with trial.new_machine(trial.plain.path) as machine:
            trial.run(name, machine, _redis_variables(setting), hits=True)

    remote = {_MEGA_CACHE: run_mega_cache}
    if setting.redis_url:
        _fill_redis(trial)
        remote[_REDIS] = run_redis
    restart = partial(trial.run, machine=trial.plain, hits=True)
    trial.run_warm({RESTART: restart, _COPY: partial(_run_copy, trial), **remote})

    yield trial.compare_compiles(NO_CACHE, 0.1)
    better = min(remote, key=trial.compile_ms)
    yield from (trial.compare_compiles(name, 0.25 if name == better else None) for name in remote)
    yield trial.compare_compiles(_COPY, 0.5)
    yield from trial.common_results()
    if not setting.redis_url:
        yield Figure("left out", f"{_REDIS}, since this run has no Redis")


def distilbert(setting: Setting) -> Iterator[Result]:
    trial = Trial(
        setting, "DistilBERT, frozen `max-autotune`", "with_pytorch.py", "distilbert", is_tuned=True
    )
    trial.warm_up(f"{_IMPORT_PYTORCH}\n{_DOWNLOAD_DISTILBERT}")
    trial.run_cold()
    # The changed model's outputs are checked against eager PyTorch's, which saves a cold compile.
    with trial.new_machine() as machine:
        trial.prepare("the changed model, eager", machine, {"TORCH_COMPILE_DISABLE": "1"}, ["--changed"])

    def run_changed(name: str) -> None:
        with trial.new_machine() as machine:
            variables = trial.with_tunecache(setting.fleet.read_token)
            run = trial.run(name, machine, variables, hits=False, arguments=["--changed"])
        assert run.count("artifacts_reused"), "The changed model reused no code."
        assert 0 < run.misses < trial.runs[NO_CACHE][0].misses

    def run_changed_copy(name: str) -> None:
        assert 0 < _run_copy(trial, name, ["--changed"]).misses < trial.runs[NO_CACHE][0].misses

    trial.run_warm(
        {
            _COPY: partial(_run_copy, trial),
            _CHANGED: run_changed,
            _CHANGED_COPY: run_changed_copy,
        }
    )
    yield trial.compare_compiles(_COPY, 0.8)
    yield trial.compare_compiles(_CHANGED_COPY, 1, ours=_CHANGED, work="fresh machine, one layer changed")
    yield trial.compare_compiles(NO_CACHE, None)
    yield from trial.common_results()


def triton(setting: Setting) -> Iterator[Result]:
    trial = Trial(setting, "Eight Triton kernels", "with_triton.py")
    trial.warm_up("import torch, triton.compiler")
    trial.run_cold()
    trial.run_warm({RESTART: partial(trial.run, machine=trial.plain, hits=True)})
    yield trial.compare_processes(FRESH, RESTART, 1.2)
    yield trial.compare_compiles(NO_CACHE, None)
    yield from trial.common_results()


def jax(setting: Setting) -> Iterator[Result]:
    trial = Trial(setting, "JAX training step", "with_jax.py")
    trial.warm_up("import jax; jax.devices()")
    trial.run_cold()
    # JAX has no cache unless it is given a directory, and by default it leaves quick compiles out of that.
    variables = {
        "JAX_COMPILATION_CACHE_DIR": str(trial.plain.path / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    trial.prepare("filling JAX's cache", trial.plain, variables)
    trial.run_warm({RESTART: partial(trial.run, machine=trial.plain, variables=variables, hits=True)})
    yield trial.compare_compiles(NO_CACHE, 0.1)
    yield replace(trial.compare_compiles(RESTART, 1.3), baseline="JAX's cache in a warm local directory")
    yield from trial.common_results()


def vllm(setting: Setting) -> Iterator[Result]:
    trial = Trial(setting, "A toy model in vLLM", "with_vllm.py")
    trial.warm_up("import vllm.compilation.backends, vllm.compilation.decorators")
    trial.run_cold()
    trial.run_warm({RESTART: partial(trial.run, machine=trial.plain, hits=True)})
    yield trial.compare_processes(FRESH, RESTART, 1.2)
    yield trial.compare_compiles(RESTART, None)
    yield trial.compare_compiles(NO_CACHE, None)
    yield from trial.common_results()


def _run_copy(trial: Trial, name: str, arguments: Sequence[str] = ()) -> Run:
    """Run on an empty machine that has a copy of Inductor's directory, at the path where it was made."""
    with trial.new_machine(trial.plain.path) as machine:
        directory = shutil.copytree(trial.plain.disk / "inductor", machine.disk / "inductor")
        libraries = set(directory.rglob("*.so"))
        run = trial.run(name, machine, hits=not arguments, arguments=arguments)
        assert arguments or set(directory.rglob("*.so")) == libraries, "The copied directory built a library."
    return run


def _redis_variables(setting: Setting) -> dict[str, str]:
    # The bundled autotune cache is left off, since it fails a compile for the CPU.
    caches = ("FX_GRAPH", "AUTOGRAD", "AUTOTUNE")
    variables = {f"TORCHINDUCTOR_{cache}_REMOTE_CACHE": "1" for cache in caches}
    return variables | {"TORCHINDUCTOR_REDIS_URL": setting.redis_url}


def _fill_redis(trial: Trial) -> None:
    """Compile the graphs again, on a machine that already has the C++ objects, which Redis does not hold."""
    with trial.new_machine(trial.plain.path) as machine:
        graphs = shutil.ignore_patterns("fxgraph", "aotautograd")
        shutil.copytree(trial.plain.disk, machine.disk, ignore=graphs, dirs_exist_ok=True)
        trial.prepare("filling Redis", machine, _redis_variables(trial.setting))


WORKLOADS = {
    "training": partial(transformer, "PyTorch training step", "training"),
    "inference": partial(transformer, "PyTorch inference", "inference"),
    "distilbert": distilbert,
    "triton": triton,
    "jax": jax,
    "vllm": vllm,
    "flashinfer": flashinfer.measure,
}
