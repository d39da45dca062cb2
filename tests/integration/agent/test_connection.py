"""Whatever a program does to its own process, the plugins keep their agent and leave the program alone."""

import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support.machine import needs_root
from tests.support.plugin_steps import PROGRAM, entry, stored
from tests.support.server import environment

# This defines the functions of `pretend_framework.py`, without running any step.
LOAD_PLUGINS = f"import runpy; globals().update(runpy.run_path({PROGRAM[1]!r}))\n"


def program(code, *, before=""):
    return [sys.executable, "-c", textwrap.dedent(before) + LOAD_PLUGINS + textwrap.dedent(code)]


@pytest.mark.parametrize("under_run", [True, False], ids=["run", "own agent"])
def test_program_that_closes_all_descriptors_keeps_the_ones_that_it_opens_next(ns, machine, under_run):
    ns.write(entry("a"))
    daemon = program("""
        get("a")
        os.closerange(3, 256)
        pairs = [socket.socketpair() for _ in range(64)]
        for one, other in pairs:
            one.send(b"forth"), other.send(b"back")
        for step in ("forked:get:a", "put:b:8", "get:a"):
            run_step(step)
        print({(one.recv(99), other.recv(99)) for one, other in pairs})
    """)
    if under_run:
        completed = machine.run(*daemon)
    else:
        variables = environment(
            url=ns.server.url, token=ns.server.token, namespace=ns.name, dir=machine.state
        )
        completed = subprocess.run(daemon, env=variables, capture_output=True, text=True, timeout=120)
    assert completed.stdout.splitlines() == ["64", "64", "64", "{(b'back', b'forth')}"], completed.stderr
    assert stored(ns) == {"a": 64, "b": 8}


def test_ban_on_sockets_raises_nothing_in_the_program(ns, machine):
    ns.write(entry("a"))
    ban = """
        import socket
        class Banned(socket.socket):
            def __new__(*_, **__):
                raise RuntimeError("no sockets")
        socket.socket = Banned
    """
    suite = """
        get("a")
        os.closerange(3, 256)
        sys.addaudithook(lambda event, _: 1 / (not event.startswith("socket.")))
        reports.warn("a warning")
        get("a")
    """
    assert machine.run(*program(suite, before=ban)).stdout == "64\nNone\n"


def test_program_that_has_emptied_its_environment_is_still_frozen(machine):
    code = program("reports.fail_if_frozen(key('a'), 'a')", before="import os; os.environ.clear()\n")
    assert "--frozen forbids tuning it" in machine.run("--frozen", *code, status=125).stderr


def test_error_of_the_programs_signal_handler_reaches_it_during_a_call(ns, machine):
    ns.write(entry("a"), entry("b", 32))
    code = """
        def give_up(*_):
            assert results.look_up(key("b")) is None  # This must not take the other call's reply.
            raise TimeoutError

        signal.signal(signal.SIGALRM, give_up)
        run_step("wait")
        try:
            with reports.catch_errors():
                signal.setitimer(signal.ITIMER_REAL, 0.5)
                get("a")
        except TimeoutError:
            print("timed out", flush=True)
        input()
        get("b")
    """
    with machine.start(*program(code)) as job:
        job.stdout.readline()
        job.send_signal(signal.SIGSTOP)
        try:
            print(file=job.stdin, flush=True)
            interrupted = job.stdout.readline()
        finally:
            job.send_signal(signal.SIGCONT)
        assert (interrupted, job.communicate("\n")[0]) == ("timed out\n", "32\n")


def test_threads_and_their_forks_each_get_their_own_replies(ns, machine):
    ns.write(*(entry(f"kernel {number}", 2**number) for number in range(8)))
    code = """
        from concurrent.futures import ThreadPoolExecutor

        def is_right(number):
            texts = {results.look_up(key(f"kernel {number}")).text for _ in range(20)}
            return [json.loads(text)["XBLOCK"] for text in texts] == [2**number]

        def check(number):
            if (child := os.fork()) == 0:
                os._exit(not is_right(number))
            return is_right(number) and os.waitpid(child, 0)[1] == 0

        print(set(ThreadPoolExecutor(8).map(check, range(8))))
    """
    assert machine.run(*program(code)).stdout == "{True}\n"


@needs_root
def test_command_without_a_network_reaches_the_agent(ns, machine):
    ns.write(entry("a"))
    code = program("get('a'); print(connection.config().address)")
    block, address = machine.run("--frozen", "unshare", "--net", *code).stdout.split()
    assert (block, Path(address).exists()) == ("64", False)
