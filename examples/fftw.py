"""Plan a Fourier transform with FFTW, once for every machine that shares the cache.

    pip install pyfftw
    python examples/fftw.py

FFTW finds its fastest plan by timing many. It calls what it has learned wisdom, and can export that as text.
tunecache has no plugin for FFTW, so this stores the wisdom under a custom kind.
"""

import json
import time
from pathlib import Path

import numpy
import pyfftw

import tunecache

SHAPE = (96, 360)
EFFORT = "FFTW_PATIENT"
THREADS = 1


def plan(*flags: str) -> pyfftw.FFTW:
    signal, spectrum = (pyfftw.empty_aligned(SHAPE, dtype="complex128") for _ in range(2))
    return pyfftw.FFTW(signal, spectrum, axes=(0, 1), flags=(EFFORT, *flags), threads=THREADS)


def tune() -> str:
    started = time.monotonic()
    plan()
    seconds = time.monotonic() - started
    print(f"planned in {seconds:.1f} s")
    wisdom = [part.decode() for part in pyfftw.export_wisdom()]
    # Only the config decides whether two results conflict.
    return json.dumps({"config": wisdom, "seconds": seconds})


def cpu_model() -> str:
    """Return the CPU's name and model numbers, on Linux. Virtual machines give many models one name."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    fields = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    parts = ("model name", "cpu family", "model", "CPU implementer", "CPU part")
    return " ".join(fields[part] for part in parts if part in fields)


def main() -> None:
    # The key must hold everything that could change the best plan.
    key = tunecache.Key(
        kind="x-fftw",
        device=cpu_model(),
        hlo=f"forward complex128 {SHAPE} {EFFORT} threads={THREADS}",
        version=f"pyfftw-{pyfftw.__version__},{pyfftw.fftw_version}",
    )
    with tunecache.Client() as cache:
        wisdom = json.loads(cache.get_or_tune(key, tune))["config"]
    pyfftw.import_wisdom([part.encode() for part in wisdom])
    transform = plan("FFTW_WISDOM_ONLY")  # With this flag, FFTW fails if it would have to time anything.
    signal = numpy.random.default_rng(0).standard_normal(SHAPE)
    numpy.testing.assert_allclose(transform(signal), numpy.fft.fft2(signal), atol=1e-9)
    print("transformed with the shared plan")


if __name__ == "__main__":
    main()
