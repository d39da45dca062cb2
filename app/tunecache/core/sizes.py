"""Writes a number of bytes for people."""

_UNITS = ("KiB", "MiB", "GiB", "TiB")


def format_bytes(size: float) -> str:
    for power, unit in reversed(list(enumerate(_UNITS, start=1))):
        if size >= 1024**power:
            return f"{size / 1024**power:,.1f} {unit}"
    return f"{size:,.0f} B"
