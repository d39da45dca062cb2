"""What `run` passes to the command, and what it passes back to its caller."""

import os
import pty
import signal
import subprocess
import sys
import venv
from pathlib import Path

import click
import pytest

import tunecache
from tests.support.machine import needs_root, pretend_xla
from tests.support.samples import CLASSIC, entry
from tunecache.agent.xla.toolchain import Toolchain
from tunecache.plugins.bootstrap.frameworks import PluginSelection
from tunecache.runner import detection

COUNT_SIGNALS = """
import signal, sys, time
seen = []
signal.signal(int(sys.argv[1]), lambda *_: seen.append(1))
print("ready", flush=True)
while not seen: time.sleep(0.01)
time.sleep(0.3)
sys.exit(40 + len(seen))
"""
NAME_SIGNALS = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
print("ready", flush=True)
for _ in range(int(sys.argv[1])): print(signal.sigtimedwait(signal.valid_signals(), 30).si_signo, flush=True)
"""


def test_streams_descriptors_and_arguments_are_passed_on(machine, tmp_path):
    with (tmp_path / "extra").open("w") as extra:
        script = f'cat; echo "$@" >&2; echo more > /dev/fd/{extra.fileno()}; yes | head -1'
        completed = machine.run(
            "sh", "-c", script, "sh", "--strict", "a  b", input="in\n", pass_fds=[extra.fileno()]
        )
    assert (completed.stdout, completed.lines[0], (tmp_path / "extra").read_text()) == (
        "in\ny\n",
        "--strict a  b",
        "more\n",
    )
    assert "Broken pipe" not in completed.stderr


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["no-such-command"], 127),
        ([""], 127),
        (["/"], 126),
        (["sh", "-c", "kill $$"], -signal.SIGTERM),
        (["sh", "-c", "kill -9 $$"], -signal.SIGKILL),
    ],
    ids=str,
)
def test_exit_status_is_the_commands(machine, command, status):
    machine.run(*command, status=status)


def test_command_starts_with_the_variables_signals_and_descriptors_that_env_would_give_it(machine):
    def unusual_signals():
        signal.pthread_sigmask(signal.SIG_SETMASK, {signal.SIGUSR2, signal.SIGRTMIN})
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGCHLD):
            signal.signal(number, signal.SIG_IGN)

    machine.install_jax(None)
    machine.install_package("triton")
    machine.start_python_with("import os; os.environ['ADDED_BY_SITECUSTOMIZE'] = 'yes'")
    options = {"preexec_fn": unusual_signals, "env": {"LANG": "C", "LC_ALL": "", "LC_CTYPE": "C"}}
    signals = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
    expected = subprocess.check_output(["env", *signals], preexec_fn=unusual_signals, text=True)
    assert machine.run(*signals, **options).stdout == expected

    show = "import os; print(open('/proc/self/environ').read()); print(os.open('/', 0), os.open('/', 0))"
    variables, _, descriptors = machine.run(sys.executable, "-c", show, **options).stdout.rpartition("\0")
    given = dict(variable.split("=", 1) for variable in variables.split("\0"))
    assert (given["LC_CTYPE"], descriptors.split()) == ("C", ["3", "4"])
    assert given.keys().isdisjoint({"ADDED_BY_SITECUSTOMIZE", "XLA_FLAGS"})


def test_script_without_a_first_line_is_run_by_sh(machine, tmp_path):
    (script := tmp_path / "job").write_text('echo "$0" "$@"\n')
    script.chmod(0o755)
    completed = machine.run("job", "a  b", env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert completed.stdout == f"{script} a  b\n"


def test_reader_sees_the_end_of_a_stream_that_the_command_has_closed(machine):
    with machine.start("bash", "-c", "echo ready; exec >&-; read -t 30") as process:
        assert (process.stdout.read(), process.poll()) == ("ready\n", None)
        print(file=process.stdin, flush=True)
        assert process.wait(60) == 0


def test_jobs_modules_are_the_commands_alone(ns, machine):
    for name in ("click", "httpx", "google", "secrets", "sqlite3"):
        machine.install_package(name, "pinned = True")
    machine.start_python_with("import click")
    (machine.folder / "tempfile.py").write_text("1 / 0")
    settings = {"PYTHONWARNINGS": "error", "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "cpp"}
    check = f"{sys.executable} -c 'import click; click.pinned'"
    completed = machine.run(
        "--strict", *pretend_xla(CLASSIC, "--then", check), env=settings, cwd=machine.folder
    )
    assert completed.lines == ["tunecache: 0 reused, 58 tuned and shared"]


def test_dependencies_that_are_only_on_pythonpath_are_found(tmp_path):
    venv.create(tmp_path)
    folders = [str(Path(package.__file__).parents[1]) for package in (tunecache, click)]
    command = [tmp_path / "bin/python", "-m", "tunecache", "--version"]
    printed = subprocess.check_output(command, env={"PYTHONPATH": os.pathsep.join(folders)}, text=True)
    assert tunecache.__version__ in printed


def test_every_signal_reaches_the_command(machine):
    numbers = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})
    with machine.start(sys.executable, "-c", NAME_SIGNALS, len(numbers)) as process:
        process.stdout.readline()
        for number in numbers:
            process.send_signal(number)
            assert process.stdout.readline() == f"{int(number)}\n"
        assert process.wait(60) == 0


def test_run_stops_and_continues_with_its_command(machine):
    with machine.start("cat", process_group=0) as process:

        def echo():
            print("line", file=process.stdin, flush=True)
            return process.stdout.readline()

        echo()
        process.send_signal(signal.SIGTSTP)
        assert os.WSTOPSIG(os.waitpid(process.pid, os.WUNTRACED)[1]) == signal.SIGTSTP
        (command,) = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        state = Path(f"/proc/{command}/stat").read_text().split()[2]
        process.send_signal(signal.SIGCONT)
        assert (state, echo()) == ("T", "line\n")


@needs_root
def test_first_process_of_a_container_reaps_orphans(machine):
    # A zombie keeps its entry in /proc.
    script = 'orphan=$(sleep 0.1 & echo $!); while [ -e "/proc/$orphan" ]; do sleep 0.05; done; exit 7'
    launcher = ("unshare", "--pid", "--fork", "--mount-proc")
    machine.run("timeout", 60, "sh", "-c", script, launcher=launcher, status=7)


def test_shell_in_between_makes_a_signal_to_every_process_arrive_once(machine):
    """This is the documented recipe for schedulers that signal the whole job."""
    shell = ["sh", "-c", 'trap : TERM USR1; "$@"', "sh"]
    counter = [sys.executable, "-c", COUNT_SIGNALS, int(signal.SIGUSR1)]
    with machine.start(*shell, *counter, start_new_session=True) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGUSR1)
        assert process.wait(60) == 41


@pytest.mark.parametrize("start", ["", "import os; os.setpgid(0, 0)"], ids=["same group", "own group"])
def test_ctrl_c_reaches_the_command_once(machine, start):
    keyboard, terminal = pty.openpty()
    own_terminal = {
        "start_new_session": True,
        "preexec_fn": lambda: os.close(os.open(os.ttyname(terminal), os.O_RDWR)),
    }
    with machine.start(
        sys.executable, "-c", start + COUNT_SIGNALS, int(signal.SIGINT), stdin=terminal, **own_terminal
    ) as process:
        process.stdout.readline()
        os.write(keyboard, b"\x03")
        assert process.wait(60) == 41
    os.close(keyboard)
    os.close(terminal)


def test_users_flags_are_kept_and_xla_gets_a_local_directory(machine, tmp_path):
    (tmp_path / "flags").write_bytes(b"\xef\xbb\xbf--xla_dump_to='a b'\r\n")
    for given in ("--xla_dump_to='a b'", str(tmp_path / "flags")):
        completed = machine.look(env={"XLA_FLAGS": given, "JAX_COMPILATION_CACHE_DIR": "gs://bucket/cache"})
        assert (
            completed.environment["XLA_FLAGS"].startswith("--xla_dump_to='a b' --xla"),
            len(completed.lines),
        ) == (
            True,
            1,
        )
    assert completed.directory.is_relative_to(machine.state)
    assert completed.environment["JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES"] == "none"
    assert "JAX_ENABLE_COMPILATION_CACHE" not in completed.environment


@pytest.mark.parametrize(
    ("flag", "leaves_the_cache_usable"),
    [
        ("--xla_autotune_cache_dir=/mine", False),
        ("--xla_gpu_deterministic_ops", False),
        ("--xla_gpu_autotune_level=0", False),
        ("--xla_gpu_exclude_nondeterministic_ops=true", True),
        ("--xla_gpu_load_autotune_results_from=mine.pb", True),
        ("--xla_dump_autotune_cache_to=mine.pb", True),
    ],
)
def test_flag_that_conflicts_is_kept_and_named(machine, flag, leaves_the_cache_usable):
    completed = machine.run("sh", "-c", "echo $XLA_FLAGS", env={"XLA_FLAGS": flag})
    assert (completed.stdout.split()[0], flag.partition("=")[0] in completed.lines[0]) == (flag, True)
    machine.run("--strict", "true", env={"XLA_FLAGS": flag}, status=0 if leaves_the_cache_usable else 125)


def test_determinism_flag_is_no_error_for_a_jax_that_looks_up_in_spite_of_it(machine):
    machine.install_jax("0.10.2")
    completed = machine.run("--strict", "true", env={"XLA_FLAGS": "--xla_gpu_deterministic_ops"})
    assert (len(completed.lines), "skip its lookups" in completed.stderr) == (2, False)


def test_entries_that_the_user_loaded_are_not_taken_for_new(ns, machine):
    completed = machine.look(env={"XLA_FLAGS": "--xla_gpu_load_autotune_results_from=old.pb"})
    assert "dump" not in completed.environment["XLA_FLAGS"].replace(str(machine.state), "")


@pytest.mark.parametrize(("release", "off"), [("0.10.2", True), ("0.12.1", False)])
def test_jaxs_cache_is_off_on_every_rank_where_its_key_would_differ(machine, release, off):
    machine.install_jax(release)
    assert "JAX_ENABLE_COMPILATION_CACHE" not in machine.look().environment
    rank = machine.look(env={"OMPI_COMM_WORLD_SIZE": "2"})
    assert ("JAX_ENABLE_COMPILATION_CACHE" in rank.environment, "cache is off" in rank.stderr) == (off, off)


def test_bazels_output_directory_is_kept_and_left_clean(ns, machine, tmp_path):
    (outputs := tmp_path / "outputs").mkdir()
    completed = machine.run(*pretend_xla(), env={"TEST_UNDECLARED_OUTPUTS_DIR": str(outputs)})
    assert completed.environment["TEST_UNDECLARED_OUTPUTS_DIR"] == str(outputs)
    assert ("0 reused" in completed.stderr, list(outputs.iterdir())) == (True, [])


def test_toolchain_is_that_of_the_commands_own_python(machine, tmp_path):
    (script := tmp_path / "train").write_text(f"#!{sys.executable}\n")
    script.chmod(0o755)
    machine.install_package("jax", "raise SystemExit")
    bare, with_jax = {"PATH": "/nowhere"}, {"PATH": "/nowhere", "PYTHONPATH": str(machine.packages)}
    expected = Toolchain("cudnn-9.10.0,jaxlib-0.12.1", (0, 12, 1))

    def toolchain(command, environment):
        return detection.detect(command, environment, PluginSelection({}), 60)().toolchain

    assert toolchain([sys.executable, "train.py"], with_jax) == toolchain([str(script)], with_jax) == expected
    assert toolchain(["srun", "env", f"PYTHONPATH={machine.packages}", sys.executable], bare) == expected
    assert toolchain([sys.executable], bare) is toolchain(["uv", "run", sys.executable], with_jax) is None


def test_slow_python_is_waited_for_as_long_as_asked(ns, machine, tmp_path):
    (python := tmp_path / "python").write_text(
        f'#!/bin/sh\ncase "$2" in *sys.path*) sleep 3;; esac\nexec {sys.executable} "$@"\n'
    )
    python.chmod(0o755)
    command = [python, *pretend_xla()[1:]]
    refused = machine.run("--strict", "--timeout", 2, *command, status=125)
    assert (refused.stdout, "did not start in 2 seconds" in refused.stderr) == ("", True)
    assert "--timeout" in machine.run("--timeout", 2, python, "-c", "").warnings[0]
    assert machine.run("--strict", "--timeout", 60, *command).lines == [
        "tunecache: 0 reused, 58 tuned and shared"
    ]
    assert ns.get("changes", toolchain="cudnn-9.10.0,jaxlib-0.12.1")["toolchain_known"]


def test_toolchain_is_found_although_python_prints_as_it_exits(machine):
    machine.start_python_with(
        "import atexit, sys\nif sys.orig_argv[1] == '-c': atexit.register(print, 'goodbye')"
    )
    assert "found no JAX" not in machine.look().stderr


def test_run_says_when_it_finds_no_toolchain(ns, machine):
    ns.write(entry("a"))
    machine.install_jax(None)
    completed = machine.run(*pretend_xla())
    assert ("--toolchain" in completed.lines[0], len(completed.found)) == (True, 1)


def test_folder_named_like_a_framework_leaves_the_command_its_directory(ns, machine, tmp_path):
    ns.write(entry("a"))
    machine.install_jax(None)
    (tmp_path / "triton").mkdir()
    assert len(machine.run(*pretend_xla(), cwd=tmp_path).found) == 1


def test_jaxs_own_autotune_directory_is_overridden_and_its_kernel_cache_kept(machine):
    name = "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES"
    completed = machine.look(env={name: "all"})
    assert (completed.environment[name], name in completed.lines[0]) == ("xla_gpu_kernel_cache_file", True)
