"""Reads Linux's description of the processors, for the keys of results that were tuned on a CPU."""

from pathlib import Path

_CPUINFO = Path("/proc/cpuinfo")


def processors() -> list[dict[str, str]]:
    """Return the fields of each processor. The list is empty on other systems."""
    try:
        paragraphs = _CPUINFO.read_text().split("\n\n")
    except OSError:
        return []
    lines = ([line.partition(":") for line in paragraph.splitlines()] for paragraph in paragraphs)
    fields = (
        {name.strip(): " ".join(value.split()) for name, _, value in paragraph_lines}
        for paragraph_lines in lines
    )
    return [processor for processor in fields if "processor" in processor]
