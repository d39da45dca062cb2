"""Validates and formats the time that tuning took."""

from tunecache.core.errors import InvalidInputError

MAX_TUNING_SECONDS = 7 * 24 * 3600


def check_tuning_seconds(seconds: object) -> float:
    """Return a time rounded to milliseconds, in which every sum of such times is exact."""
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise InvalidInputError("tuning_seconds must be a number.")
    if not 0 <= seconds <= MAX_TUNING_SECONDS:
        raise InvalidInputError(f"tuning_seconds must be from 0 to {MAX_TUNING_SECONDS:,}, which is a week.")
    return milliseconds(seconds) / 1000


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def format_duration(seconds: float) -> str:
    if 0 < seconds < 0.995:
        return f"{seconds:.2f} s" if seconds >= 0.005 else f"{seconds:.3f} s"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    whole = round(seconds)
    if whole < 3600:
        return f"{whole // 60} min {whole % 60} s"
    minutes = round(seconds / 60)
    return f"{minutes // 60:,} h {minutes % 60} min"
