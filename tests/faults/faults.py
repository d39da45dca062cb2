"""The faults. Each one breaks part of the cluster, waits while calls continue, and then repairs it."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from tests.faults import noise, workload
from tests.faults.fleet import LEASE_SECONDS, Fleet
from tests.faults.history import ANSWERED
from tests.faults.recorder import PINNED_VERSION, Recorder
from tests.support.processes import Postgres, sql, wait_until

# Scripted calls use these keys in namespaces that get no random traffic, so their outcome is predictable.
_SCRIPTED_KEYS = ((0, PINNED_VERSION), (1, PINNED_VERSION))
_UNWRITTEN_KEYS = ((2, PINNED_VERSION),)


@dataclass(frozen=True)
class FaultContext:
    """What a fault needs: the cluster, the recorder of calls and a random generator."""

    fleet: Fleet
    recorder: Recorder
    rng: random.Random
    reduce_traffic: threading.Event
    noise_scale: float


def _wait_for_calls(context, calls=40):
    """Wait for a number of calls instead of a time, so that a slow machine tests just as much."""
    goal = len(context.recorder.history) + calls
    wait_until(lambda: len(context.recorder.history) >= goal, "calls")


def _until_answered(make_call, *arguments):
    wait_until(
        lambda: make_call(*arguments).outcome == ANSWERED, f"a response to a {make_call.__name__} call"
    )


def _never_refused(make_call, *arguments):
    """Like `_until_answered`, but allow only a timeout, which a busy test machine can cause."""

    def is_answered():
        call = make_call(*arguments)
        assert call.outcome == ANSWERED or call.note == "TimeoutError", f"a {call.kind} got {call.note}"
        return call.outcome == ANSWERED

    wait_until(is_answered, f"a response to a {make_call.__name__} call")


def _change_entries(context, healthy=None):
    """Make changes that the faulty process must not miss, and give it time to serve stale results."""
    _wait_for_calls(context)
    replica = healthy or context.fleet.replicas[-1]
    with ThreadPoolExecutor() as pool:
        changes = (workload.bump, workload.invalidate, workload.replace)
        list(pool.map(lambda change: change(context.recorder, context.rng, replica), changes))
    _wait_for_calls(context)


@contextmanager
def _reduced_traffic(context):
    """Reduce the traffic, because under full load a process takes several times as long to start."""
    context.reduce_traffic.set()
    yield
    context.reduce_traffic.clear()


@contextmanager
def _killed(context, process):
    process.kill()
    yield
    with _reduced_traffic(context):
        process.start()


def kill_replica(context):
    victim, other = context.rng.sample(context.fleet.replicas, 2)
    with _killed(context, victim):
        _change_entries(context, other)


def pause_replica(context):
    victim, other = context.rng.sample(context.fleet.replicas, 2)
    history = context.recorder.history
    first_new_call = len(history)
    with victim.paused():
        _change_entries(context, other)
        # When the replica resumes, it handles calls that their clients have already given up on.
        wait_until(
            lambda: any(call.note == "TimeoutError" for call in history[first_new_call:]),
            "a call to time out",
        )


def add_replica(context):
    with _reduced_traffic(context):
        context.fleet.spare.start()
    _change_entries(context)
    context.fleet.spare.stop()


def _bump_until_answered(context, replica, version):
    _until_answered(context.recorder.bump, replica, workload.BUMPED, version)


def _inject_mid_bump(context, inject):
    """Inject a fault into a replica in the middle of a bump, and retry the bump on another.

    The bump has committed by then, and is waiting for a replica that is cut off from Postgres.
    """
    fleet, recorder = context.fleet, context.recorder
    victim, other = context.rng.sample(fleet.replicas[1:], 2)

    def attempt():
        version = recorder.versions[workload.BUMPED]
        committed = "SELECT 1 FROM namespaces WHERE name = $1 AND version > $2"
        with fleet.postgres_link.cut(), ThreadPoolExecutor() as pool:
            first_try = pool.submit(recorder.bump, victim, workload.BUMPED, version)
            wait_until(
                lambda: first_try.done() or sql(fleet.postgres.url(), committed, workload.BUMPED, version),
                "the bump to commit",
            )
            in_time = not first_try.done()
            with inject(victim) if in_time else nullcontext():
                _bump_until_answered(context, other, version)
                _wait_for_calls(context)
        if not in_time:  # Let the disconnected replica renew its lease, so that the next bump waits for it.
            time.sleep(LEASE_SECONDS / 2)
        return in_time

    wait_until(attempt, "a bump that is slow enough to interrupt")


def kill_replica_mid_bump(context):
    _inject_mid_bump(context, lambda victim: _killed(context, victim))


def pause_replica_mid_bump(context):
    _inject_mid_bump(context, lambda victim: victim.paused())


def add_replica_mid_bump(context):
    """Bump continuously until the new replica serves, because starting takes longer than one bump."""
    spare, versions = context.fleet.spare, context.recorder.versions

    def bump_and_probe_spare():
        version = versions[workload.BUMPED]
        # This is refused until the new replica listens. After that, it is either the bump or a retry of it.
        at_spare = context.recorder.bump(spare, workload.BUMPED, version)
        _bump_until_answered(context, context.fleet.replicas[-1], version)
        return at_spare.outcome == ANSWERED

    with _reduced_traffic(context):
        spare.launch()
        spare.wait_ready(bump_and_probe_spare)
    _wait_for_calls(context)
    spare.stop()


def kill_redis(context):
    _wait_until_redis_is_used(context)
    (context.fleet.redis.folder / "dump.rdb").unlink(missing_ok=True)
    with _killed(context, context.fleet.redis):
        _change_entries(context)


def freeze_redis(context):
    _wait_until_redis_is_used(context)
    with context.fleet.redis.paused():
        _change_entries(context)


def flush_redis(context):
    """Also write the same keys before and after the flush. The second write must lose."""
    first, second = context.fleet.replicas[:2]
    _until_answered(context.recorder.write, first, "flushed", _SCRIPTED_KEYS)
    _wait_until_redis_is_used(context)
    context.fleet.redis.client.flushall()
    _change_entries(context)
    _until_answered(context.recorder.write, second, "flushed", _SCRIPTED_KEYS)


def restart_redis_from_old_dump(context):
    redis = context.fleet.redis
    _wait_until_redis_is_used(context)
    redis.client.save()
    _change_entries(context)
    redis.kill()
    redis.start()
    assert redis.client.dbsize(), "Redis did not load its dump"
    _wait_until_redis_is_used(context)
    _wait_for_calls(context)


def _wait_until_redis_is_used(context):
    """Wait for a write to Redis.

    Replicas avoid Redis for a while after it has failed, and a fault in that time would test nothing.
    """

    def writes():
        return context.fleet.redis.client.info("commandstats").get("cmdstat_set", {}).get("calls", 0)

    before = writes()
    wait_until(lambda: writes() > before, "a replica to write to Redis")


def crash_postgres(context):
    with _killed(context, context.fleet.postgres):
        _change_entries(context)
        time.sleep(LEASE_SECONDS)
    _wait_for_calls(context)


def fail_over_postgres(context):
    """Promote a synchronous standby, while the first replica's address still leads to the old primary."""
    fleet, recorder = context.fleet, context.recorder
    victim, other = fleet.replicas[0], fleet.replicas[-1]
    namespace = "failover"
    old = fleet.postgres
    with _reduced_traffic(context):
        standby = Postgres(standby_of=old)
        standby.port = fleet.standby_port
        fleet.processes.enter_context(standby)
        old.wait_for_standby()
    _until_answered(recorder.write, other, namespace, _SCRIPTED_KEYS)
    _wait_for_calls(context)
    with _reduced_traffic(context):
        old.fail_over_to(standby)
    fleet.postgres, fleet.standby_port = standby, old.port
    _until_answered(recorder.lookup, other, namespace, _SCRIPTED_KEYS)
    # The old primary still has these entries, and must not be asked for them.
    _until_answered(recorder.bump, other, namespace, recorder.versions[namespace])
    recorder.lookup(victim, namespace, _SCRIPTED_KEYS)
    _change_entries(context)
    assert not victim.is_ready(), "a replica that reaches only the read-only node says that it is ready"
    fleet.postgres_link.point_to(standby.port)
    wait_until(victim.is_ready, "the replica to find the new primary")
    old.kill()


def noisy_neighbour(context):
    """Let one tenant, and a caller with no token, do everything at once that could deny service."""
    recorder, replica = context.recorder, context.fleet.replicas[1]
    namespace = "beside-noise"
    with _reduced_traffic(context), noise.making(noise.Neighbour(replica, context.noise_scale), noise.NOISES):
        for _ in range(5):
            _never_refused(recorder.write, replica, namespace, _SCRIPTED_KEYS)
            _never_refused(recorder.lookup, replica, namespace, _SCRIPTED_KEYS)
            _never_refused(recorder.bump, replica, namespace, recorder.versions[namespace])
            _never_refused(recorder.lookup, replica, namespace, _SCRIPTED_KEYS)
            _wait_for_calls(context)


def cut_link_to_postgres(context):
    """Also bump entries that the victim has in memory, and then ask it for them. It must not serve them."""
    recorder = context.recorder
    namespace = "cut-off"
    victim, other = context.fleet.replicas[0], context.fleet.replicas[-1]
    _until_answered(recorder.write, victim, namespace, _SCRIPTED_KEYS)
    # This removes nothing, but the victim renews its lease and learns the epoch before it answers.
    _until_answered(recorder.invalidate, victim, namespace, _UNWRITTEN_KEYS)
    _until_answered(recorder.lookup, victim, namespace, _SCRIPTED_KEYS)

    def victim_answers_or_refuses():
        call = recorder.lookup(victim, namespace, _SCRIPTED_KEYS)
        return call.outcome == ANSWERED or call.note == "503"

    with context.fleet.postgres_link.cut():
        _change_entries(context)
        _until_answered(recorder.bump, other, namespace, recorder.versions[namespace])
        wait_until(victim_answers_or_refuses, "the replica that is cut off to respond")


def delay_link_to_postgres(context):
    # The delays range from a lease renewal that is only late to one that has expired when it arrives.
    with context.fleet.postgres_link.delayed(context.rng.uniform(0.05, 0.5) * LEASE_SECONDS):
        _change_entries(context)


def cut_link_to_redis(context):
    with context.fleet.redis_link.cut():
        _change_entries(context)


def delay_link_to_redis(context):
    # The delays fall on both sides of a replica's timeout for Redis.
    with context.fleet.redis_link.delayed(context.rng.uniform(0.02, 0.2)):
        _change_entries(context)


def cut_client_mid_upload(context):
    # Nothing else writes to this namespace, so no earlier winner can hide what an upload left.
    for route in ("entries", "import"):
        upload = context.recorder.abandon_upload(
            context.rng.choice(context.fleet.replicas), "uploads", route, 20
        )
    _wait_for_calls(context)
    for replica in context.fleet.replicas:
        context.recorder.lookup(replica, "uploads", upload.keys)


FAULTS = (
    kill_replica,
    pause_replica,
    add_replica,
    kill_replica_mid_bump,
    pause_replica_mid_bump,
    add_replica_mid_bump,
    kill_redis,
    freeze_redis,
    flush_redis,
    restart_redis_from_old_dump,
    crash_postgres,
    fail_over_postgres,
    cut_link_to_postgres,
    delay_link_to_postgres,
    cut_link_to_redis,
    delay_link_to_redis,
    cut_client_mid_upload,
    noisy_neighbour,
)
