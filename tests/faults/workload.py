"""The simulated clients: which calls they make, and how often."""

import random
import shutil
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path

from tests.faults.artifact_episodes import ArtifactEpisode
from tests.faults.episodes import Episode, StoppedError
from tests.faults.history import ANSWERED
from tests.faults.jobs import run_job
from tests.faults.recorder import PINNED_VERSION

# Nothing bumps the second namespace, so its entries survive many faults.
BUMPED, NEVER_BUMPED = NAMESPACES = ("bumped", "lasting")

_GROUP_KEYS = 50
_HOT_GROUPS = 2
_CALLS_PER_GROUP = 1000
_LARGE_LOOKUP_KEYS = 1000
_JOB_KEYS = 400
_NEW_MACHINE_SHARE = 0.3


def _random_group(recorder, rng, *, of_any_age=False):
    """Choose a group of keys.

    Few groups are in use at a time, so that calls collide. New groups cause misses and racing writes.
    """
    oldest_hot = len(recorder.history) // _CALLS_PER_GROUP
    first = rng.randrange(0 if of_any_age else oldest_hot, oldest_hot + _HOT_GROUPS) * _GROUP_KEYS
    return _keys(range(first, first + _GROUP_KEYS))


def _newest_keys(recorder, count):
    """Return the keys that are in use, the ones before them, and a group that only jobs have written yet."""
    stop = (len(recorder.history) // _CALLS_PER_GROUP + _HOT_GROUPS + 1) * _GROUP_KEYS
    return _keys(range(max(stop - count, 0), stop))


def _keys(numbers):
    return [(number, PINNED_VERSION if number % 2 else None) for number in numbers]


def _with_versions(recorder, namespace, keys):
    return tuple((number, version or recorder.versions[namespace]) for number, version in keys)


def read(recorder, rng, replica):
    namespace = rng.choice(NAMESPACES)
    group = _random_group(recorder, rng, of_any_age=rng.random() < 0.05)
    if rng.random() < 0.1:
        return recorder.get(replica, namespace, rng.choice(_with_versions(recorder, namespace, group)))
    # One miss sends a lookup to the database, which would hide a stale cached entry, so some are small.
    size = _GROUP_KEYS if rng.random() < 0.8 else rng.randint(1, 3)
    return recorder.lookup(replica, namespace, tuple(rng.sample(group, size)))


def read_many(recorder, rng, replica):
    """Look up the newest keys by digest, as a large model would."""
    namespace = rng.choice(NAMESPACES)
    return recorder.lookup_digests(
        replica, namespace, _with_versions(recorder, namespace, _newest_keys(recorder, _LARGE_LOOKUP_KEYS))
    )


def job(folder, recorder, rng, replica):
    """Run a job, on a machine that has run others or sometimes on a new one."""
    namespace = rng.choice(NAMESPACES)
    keys = _with_versions(recorder, namespace, _newest_keys(recorder, _JOB_KEYS))
    # A machine keeps one URL, as it would behind a load balancer.
    machine = folder / str(replica.port)
    if rng.random() < _NEW_MACHINE_SHARE:
        shutil.rmtree(machine, ignore_errors=True)
    return run_job(
        recorder,
        replica,
        namespace,
        keys,
        machine,
        patient=False,
        while_tuning=partial(time.sleep, rng.uniform(0, 1)),
    )


def write(recorder, rng, replica):
    keys = rng.sample(_random_group(recorder, rng), rng.choice((4, _GROUP_KEYS, _GROUP_KEYS)))
    return recorder.write(replica, rng.choice(NAMESPACES), tuple(keys))


def replace(recorder, rng, replica):
    keys = rng.sample(_random_group(recorder, rng), 4)
    return recorder.write(replica, rng.choice(NAMESPACES), tuple(keys), "replace")


def invalidate(recorder, rng, replica):
    namespace = rng.choice(NAMESPACES)
    keys = rng.sample(_random_group(recorder, rng), 4)
    return recorder.invalidate(replica, namespace, _with_versions(recorder, namespace, keys))


def bump(recorder, rng, replica):
    """Bump the namespace. An unanswered call leaves the version unchanged, so the next bump retries it."""
    return recorder.bump(replica, BUMPED, recorder.versions[BUMPED])


@contextmanager
def traffic(fleet, recorder, seed, concurrent_episodes):
    """Run the clients in threads. Yield an event that reduces the traffic while it is set."""
    stopping, reduce_traffic = threading.Event(), threading.Event()

    def client(number, action, replicas, pause):
        rng = random.Random(f"{seed} {number}")
        extra_pause = 0.3 if action in (read, write) else 2
        while not stopping.is_set():
            replica = rng.choice(replicas)
            if replica is fleet.spare and (replica.process is None or replica.process.returncode is not None):
                stopping.wait(0.1)
            elif action(recorder, rng, replica).outcome == ANSWERED:
                stopping.wait(rng.uniform(0, 2 * pause) + (extra_pause if reduce_traffic.is_set() else 0))
            else:
                stopping.wait(0.03)

    def run_episodes(number, episode_type):
        with suppress(StoppedError):
            for episode in count():
                episode_type(recorder, fleet.replicas, f"{seed}-{number}-{episode}", stopping).run()

    for namespace in NAMESPACES:
        fleet.replicas[0].namespace(namespace).write()
    # Readers and writers stay with one replica, or a hung replica would soon block them all.
    clients = [
        (action, [replica], pause)
        for replica in (*fleet.replicas, fleet.spare)
        for action, pause in ((read, 0), (read, 0), (write, 0.1))
    ]
    clients += [
        (action, fleet.replicas, pause) for action, pause in ((replace, 2), (invalidate, 2), (bump, 3))
    ]
    clients += [(read_many, [replica], 0.05) for replica in fleet.replicas]
    machines = Path(fleet.processes.enter_context(tempfile.TemporaryDirectory(prefix="tunecache-test-")))
    clients.append((partial(job, machines), fleet.replicas, 0))
    episode_types = [Episode if number else ArtifactEpisode for number in range(concurrent_episodes)]
    with ThreadPoolExecutor(len(clients) + len(episode_types)) as pool:
        running = [pool.submit(client, number, *arguments) for number, arguments in enumerate(clients)]
        running += [pool.submit(run_episodes, *numbered) for numbered in enumerate(episode_types)]
        try:
            yield reduce_traffic
        finally:
            stopping.set()
    for future in running:
        future.result()
