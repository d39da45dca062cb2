"""Reads a running process's CPU time and peak memory from Linux's /proc."""

import re
from pathlib import Path

from tests.support.processes import Process


def cpu_seconds(program: Process) -> float:
    # `stat` counts in ticks of 10 ms, which is too coarse for one request. The server's threads never end.
    threads = Path(f"/proc/{program.process.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def peak_mib(program: Process) -> float:
    (kib,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{program.process.pid}/status").read_text())
    return int(kib) / 1024
