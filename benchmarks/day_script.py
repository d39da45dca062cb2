"""The script of a fleet's day: its jobs, their kernels, and the times of the operator's actions."""

import base64
import hashlib
import random
from dataclasses import dataclass
from typing import Any

from tests.support.samples import fingerprint_entry, gemm
from tests.xla import oracle
from tunecache import Key
from tunecache.core.limits import Limits
from tunecache.formats import xla_writer
from tunecache.kinds.xla import classic, devices, fingerprint, releases

# These are seconds from the start of the day.
PROMOTION_AT, INVALIDATION_AT, RESTART_AT, BUMP_AT, _LAST_START_AT = 25, 40, 55, 75, 120
TUNING_SECONDS, PAUSE_SECONDS = 1.0, 0.5
OLD_DRIVER, NEW_DRIVER = 1, 2
CANDIDATES = 8  # Timing is noisy, so each tuning picks any of this many configs.

_START_EVERY = 1.5
_UPGRADE_SECONDS = 4  # No job starts for this long before the bump, while the machines get the new driver.
_KERNELS, _MODELS, _KERNELS_OF_A_MODEL = 40, 4, 16
_PREEMPTED_SHARE = 0.25


@dataclass(frozen=True, slots=True)
class Platform:
    """A GPU model with a JAX release. Platforms have no entry in common."""

    gpu: str
    jax: str

    def request(self) -> dict[str, Any]:
        """Return what the JAX plugin tells the agent before a compile."""
        version = tuple(map(int, self.jax.split(".")))
        return {
            "spec": oracle.target_config(self.gpu, "9.10.0", version),
            "model": self.gpu.upper(),
            "jax": version,
            "packages": [f"jaxlib-{self.jax}.dist-info", "nvidia_cudnn_cu13-9.10.0.dist-info"],
            "xla_flags": [""],
            "options": {},
        }

    def key(self, kernel: int) -> Key:
        request = self.request()
        version = releases.for_jax(request["jax"]).version
        device = devices.device_of_spec(request["spec"].encode(), Limits(), version)
        if self.jax == "0.10.2":
            return Key(device, f"kernel {kernel}", version)
        hlo = hashlib.sha256(b"%d" % kernel).hexdigest()[:32]
        return Key(classic.device_fingerprint(device), hlo, "12174ac3f11f1933", fingerprint.NAME)


PLATFORMS = [Platform(gpu, jax) for gpu in ("h100", "a100") for jax in ("0.10.2", "0.12.1")]


@dataclass(frozen=True, slots=True)
class Tuning:
    """A config for a kernel. Its number shows under which driver it was found."""

    key: Key
    driver: int
    candidate: int

    @property
    def result(self) -> str:
        algorithm = 100 * self.driver + self.candidate
        return gemm(algorithm) if self.key.kind == classic.NAME else fingerprint_entry(0, algorithm)["result"]

    def file(self) -> tuple[str, bytes]:
        """Return the path and the content of its file in a cache directory."""
        if self.key.kind == classic.NAME:
            file = xla_writer.classic_file(self.key.digest, self.result)
        else:
            file = xla_writer.fingerprint_file(
                self.key, fingerprint.read_result(self.result, Limits()).binary
            )
        return file["path"], base64.b64decode(file["content_base64"])


@dataclass(frozen=True, slots=True)
class Job:
    """One job, on a new machine."""

    starts_at: float
    platform: Platform
    driver: int
    tunings: list[Tuning]  # This is what the job would find for each of its kernels, in order.
    preempted_at: int | None  # The job is killed before the kernel at this position.


def jobs() -> list[Job]:
    """Return the same jobs every time. Those of one model compile the same kernels in the same order."""
    rng = random.Random(0)
    models = [rng.sample(range(_KERNELS), _KERNELS_OF_A_MODEL) for _ in range(_MODELS)]
    day = []
    for number in range(int(_LAST_START_AT / _START_EVERY)):
        starts_at = number * _START_EVERY
        if BUMP_AT - _UPGRADE_SECONDS < starts_at < BUMP_AT + 1:
            continue
        platform = rng.choice(PLATFORMS)
        driver = OLD_DRIVER if starts_at < BUMP_AT else NEW_DRIVER
        tunings = [
            Tuning(platform.key(kernel), driver, rng.randrange(CANDIDATES)) for kernel in rng.choice(models)
        ]
        preempted_at = rng.randrange(1, len(tunings)) if rng.random() < _PREEMPTED_SHARE else None
        day.append(Job(starts_at, platform, driver, tunings, preempted_at))
    return day
