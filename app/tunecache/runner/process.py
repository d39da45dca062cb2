"""Runs the user's command as `env` would, and passes its signals and its exit status through."""

import errno
import os
import resource
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

_ALL = signal.valid_signals()
_STOPS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_REQUESTS_TO_END = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
# A terminal sends these to a whole process group, except that a hangup goes to the session's leader alone.
_HANGUP = {signal.SIGHUP, signal.SIGCONT}
_FROM_TERMINAL = {signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH, *_STOPS, *_HANGUP}
_SENT_BY_KERNEL = 0x80  # Linux's SI_KERNEL
_RECHECK_SECONDS = 1.0


def die_of_interrupts() -> None:
    """Let Ctrl-C end this process as it would end the command, and not with an error of Python's."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def start(command: Sequence[str], environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
    """Start the command with the caller's descriptors, blocked signals and ignored signals.

    From now on, signals are meant for the command, so none has any effect on this process.
    """
    if not command[0]:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    callers_action = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # Ignoring it would discard the status.
    callers_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _ALL)

    def restore_signals() -> None:
        if callers_action is signal.SIG_IGN:
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, callers_mask)

    def spawn(words: Sequence[str], program: str | None) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            words, executable=program, env=environment, close_fds=False, preexec_fn=restore_signals
        )

    program = shutil.which(command[0], path=os.pathsep.join(os.get_exec_path(environment)) or ".")
    try:
        return spawn(command, program and (program if "/" in program else f"./{program}"))
    except OSError as error:
        if error.errno != errno.ENOEXEC or program is None:
            raise
    return spawn(["/bin/sh", program, *command[1:]], None)  # This is a script with no #! line.


def wait(child: int) -> int:
    """Forward signals until the command has ended. Return its exit status, or minus its fatal signal."""
    with suppress(RuntimeError):
        threading.Thread(target=_wake_regularly, args=[threading.get_ident()], daemon=True).start()
    is_stopped, stop_request = False, None
    while True:
        # The first process of a container becomes the parent of every orphan, and must reap them all.
        process, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
        if process == child:
            if os.WIFEXITED(status) or os.WIFSIGNALED(status):
                return os.waitstatus_to_exitcode(status)
            is_stopped = os.WIFSTOPPED(status)
        if process:
            continue
        # A shell waits for this process to stop. If only the command was asked to, only it will be continued.
        if is_stopped and stop_request and signal.SIGCONT not in signal.sigpending():
            _take_default_action(stop_request)
            stop_request = None
        number = _forward_next_signal(child)
        if number in _STOPS or number == signal.SIGCONT:
            stop_request = number if number in _STOPS else None


def _wake_regularly(waiter: int) -> None:
    """A thread that the job's `sitecustomize` has started here may take the SIGCHLD that ends the wait.

    A timeout would be simpler, but Python's `sigtimedwait` makes up a signal if it expires during a stop.
    """
    while True:
        time.sleep(_RECHECK_SECONDS)
        signal.pthread_kill(waiter, signal.SIGCHLD)


def _forward_next_signal(child: int) -> int:
    """Wait for a signal, and send it to the command unless that has received it too."""
    if hasattr(signal, "sigwaitinfo"):
        received = signal.sigwaitinfo(_ALL)
        number, is_from_terminal = received.si_signo, received.si_code == _SENT_BY_KERNEL
        is_for_run = number == signal.SIGCHLD and (received.si_code > 0 or received.si_pid == os.getpid())
    else:  # macOS does not say where a signal came from.
        number, is_from_terminal = signal.sigwait(_ALL), False
        is_for_run = number == signal.SIGCHLD
    is_own_hangup = number in _HANGUP and os.getsid(0) == os.getpid()
    with suppress(PermissionError, ProcessLookupError):  # The command may have become another user.
        if is_from_terminal and number in _FROM_TERMINAL and not is_own_hangup:
            # A command such as `timeout` starts a group of its own, of which the terminal knows nothing.
            if os.getpgid(child) == child:
                os.killpg(child, number)
        elif not is_for_run:
            os.kill(child, number)
    return number


def _take_default_action(number: int) -> None:
    signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    signal.pthread_sigmask(signal.SIG_BLOCK, {number})


@contextmanager
def interruptible() -> Iterator[None]:
    """After the command has ended, raise KeyboardInterrupt if this process is asked to end too."""
    # A signal that arrived as the command ended was meant for it, and must not keep its results from being
    # shared.
    while pending := signal.sigpending() & _REQUESTS_TO_END:
        signal.sigwait(pending)
    for number in _REQUESTS_TO_END:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _REQUESTS_TO_END)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_BLOCK, _REQUESTS_TO_END)


def exit_with_status(status: int) -> None:
    """Exit with the command's status, or die of the same signal.

    A shell stops its script on Ctrl-C only if this process dies of the signal.
    """
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # The action of SIGKILL cannot be set.
            signal.signal(-status, signal.SIG_DFL)
        with suppress(OSError):
            _take_default_action(-status)
    # All output is unbuffered, so Python's slow shutdown can be skipped.
    os._exit(status if status >= 0 else 128 - status)
