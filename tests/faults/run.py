"""Sends traffic to a cluster, injects one fault after another, and checks the history."""

import random
import time
from contextlib import closing
from dataclasses import dataclass

from tests.faults.artifact_checker import count_artifact_reads
from tests.faults.checker import check
from tests.faults.episode_checker import count_checked_undos
from tests.faults.faults import FAULTS, FaultContext
from tests.faults.fleet import running_fleet
from tests.faults.history import Injection
from tests.faults.recorder import Recorder
from tests.faults.workload import traffic
from tests.support.processes import wait_until
from tests.support.server import COMMAND


@dataclass(frozen=True)
class Run:
    """The outcome of one run."""

    faults: list  # The names of the faults that were to be injected.
    injections: list
    history: list
    violations: list
    logs: tuple = ()  # The logs of the replicas that printed a traceback.


def run(seed, operations, *, faults=FAULTS, command=COMMAND, concurrent_episodes=6, noise_scale=1):
    """Run until every fault was injected and `operations` were checked, or until a rule is broken."""
    rng = random.Random(seed)
    injections = []
    pending = []
    next_check = 0
    with (
        running_fleet(command) as fleet,
        closing(Recorder()) as recorder,
        traffic(fleet, recorder, seed, concurrent_episodes) as reduce_traffic,
    ):
        # The faults get a separate generator. How many numbers they draw depends on timing, and that
        # must not change their order.
        context = FaultContext(fleet, recorder, random.Random(rng.random()), reduce_traffic, noise_scale)
        while len(injections) < len(faults) or recorder.operations < operations:
            pending = pending or rng.sample(faults, len(faults))
            fault = pending.pop()
            _wait_for_recovery(fleet, recorder)
            start = time.monotonic()
            fault(context)
            injections.append(Injection(fault.__name__, start, time.monotonic()))
            if recorder.operations >= next_check:
                if check(list(recorder.history)):
                    break
                next_check = 1.5 * recorder.operations  # Check less often as the history grows.
        else:
            _wait_for_recovery(fleet, recorder)
            if concurrent_episodes:
                wait_until(lambda: count_checked_undos(list(recorder.history)), "an episode's undo")
                wait_until(
                    lambda: all(count_artifact_reads(list(recorder.history)).values()), "reads of artifacts"
                )
        logs = tuple(log for server in (*fleet.replicas, fleet.spare) if "Traceback" in (log := server.log()))
    names = [fault.__name__ for fault in faults]
    return Run(
        faults=names,
        injections=injections,
        history=recorder.history,
        violations=check(recorder.history),
        logs=logs,
    )


def _wait_for_recovery(fleet, recorder):
    """Wait until every replica accepts writes again, so that each fault starts from a healthy cluster."""
    first_new_call = len(recorder.history)
    all_replicas = {f":{replica.port}" for replica in fleet.replicas}

    def replicas_that_wrote():
        return {
            call.replica for call in recorder.history[first_new_call:] if call.kind == "write" and call.seen
        }

    wait_until(lambda: replicas_that_wrote() >= all_replicas, "every replica to recover")
