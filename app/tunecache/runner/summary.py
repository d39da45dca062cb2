"""Puts what a job has done into words, for the terminal and for the job summary of GitHub Actions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tunecache.agent.agent import Summary
from tunecache.core.durations import format_duration

_MAX_NAMED_KERNELS = 10
_MAX_KERNELS_IN_MARKDOWN = 100
_STATUS_TEXTS = {
    "shared": " but not shared",
    "waiting": ", to be shared on a later run with the same URL and token",
    "outdated": " but not shared, since entries were invalidated meanwhile",
    "read-only": "",
    "frozen": ", which {option} forbids",
}
_JSON_TIMES = ("saved_seconds", "timed_hits", "tuning_seconds")
_JSON_COMPILES = ("tuning_compiles", "tuning_compile_seconds", "other_compiles", "other_compile_seconds")


@dataclass(frozen=True, slots=True)
class RunReport:
    """What the last lines of a run report."""

    summary: Summary
    program: str
    unshared_seconds: Mapping[str, float]
    forbidden_kernels: Sequence[str]  # These missed under --frozen or --locked.
    frozen_option: str
    exit_status: int
    job_url: str | None
    failure: str | None  # This is the first failure of the cache.


def to_json(report: RunReport) -> dict[str, object]:
    """Return the summary's fields. Those after the first three are present only if they apply."""
    summary, counts = report.summary, report.summary.counts
    fields: dict[str, object] = {"reused": summary.reused, "tuned": summary.tuned, "shared": summary.shared}
    if report.unshared_seconds:
        fields["unshared_seconds"] = counts["unshared_seconds"]
    for names in (_JSON_TIMES, _JSON_COMPILES):
        if any(counts[name] for name in names):
            fields |= {name: counts[name] for name in names}
    if report.job_url:
        fields["job_url"] = report.job_url
    return fields


def lines_for_misses(report: RunReport) -> list[str]:
    kernels = report.forbidden_kernels
    lines = [f"missed: {name}" for name in kernels[:_MAX_NAMED_KERNELS]]
    if len(kernels) > _MAX_NAMED_KERNELS:
        lines.append(f"missed: {len(kernels) - _MAX_NAMED_KERNELS:,} more kernels.")
    return lines


def to_lines(report: RunReport) -> list[str]:
    """Return the lines for a terminal. The counts come last, where scripts look for them."""
    link = [f"job: {report.job_url}"] if report.job_url else []
    return [*_time_lines(report), *link, _counts_line(report)]


def _time_lines(report: RunReport) -> list[str]:
    counts = report.summary.counts
    lines = []
    if unshared_seconds := report.unshared_seconds:
        slowest = max(unshared_seconds, key=unshared_seconds.__getitem__)
        lines.append(
            f"{sum(unshared_seconds.values()):.1f} s went to tuning that cannot be shared, "
            f"most of all to {slowest}."
        )
    if counts["timed_hits"] or counts["tuning_seconds"]:
        saved, spent = format_duration(counts["saved_seconds"]), format_duration(counts["tuning_seconds"])
        untimed = counts["hits"] - counts["timed_hits"]
        rest = f" The saving is not known for {untimed:,} of the hits." if untimed else ""
        lines.append(f"tuning time: {saved} saved, {spent} spent.{rest}")
    if counts["tuning_compiles"] or counts["other_compiles"]:
        tuning, other = counts["tuning_compile_seconds"], counts["other_compile_seconds"]
        lines.append(
            f"JAX's compile time: {format_duration(tuning)} in compiles that tuned "
            f"({counts['tuning_compiles']:,}), {format_duration(other)} in the others "
            f"({counts['other_compiles']:,})."
        )
    return lines


def _counts_line(report: RunReport) -> str:
    summary = report.summary
    reused = "reuse unknown (no dump from XLA)" if summary.reused is None else f"{summary.reused} reused"
    if summary.tuned == 0:
        outcome = ""
    elif summary.shared == summary.tuned:
        outcome = " and shared"
    elif summary.shared and summary.status == "shared":
        outcome = f", {summary.shared} of them shared"
    elif summary.shared and summary.status == "outdated":
        outcome = (
            f", {summary.shared} of them shared, since entries like the others were invalidated meanwhile"
        )
    elif summary.shared and summary.status == "waiting":
        outcome = f", {summary.shared} of them shared, and the others{_STATUS_TEXTS['waiting'][1:]}"
    else:
        outcome = _STATUS_TEXTS[summary.status].format(option=report.frozen_option)
    return f"{reused}, {summary.tuned} tuned{outcome}"


def to_markdown(report: RunReport) -> str:
    failure = f" (exit status {report.exit_status})" if report.exit_status else ""
    lines = ["", f"### tunecache: {_as_text(report.program)}{failure}", ""]
    lines += [f"- {_as_text(line)}" for line in (_counts_line(report), *_time_lines(report))]
    if report.failure:
        lines.append(f"- The cache failed: {_as_text(report.failure)}")
    if report.job_url:
        lines.append(f'- <a href="{_escaped(report.job_url)}">The job in the dashboard</a>')
    if kernels := report.forbidden_kernels:
        lines += ["", f"Missed, which `{report.frozen_option}` forbids:", ""]
        lines += [f"- <code>{_escaped(name)}</code>" for name in kernels[:_MAX_KERNELS_IN_MARKDOWN]]
        if len(kernels) > _MAX_KERNELS_IN_MARKDOWN:
            lines.append(f"- {len(kernels) - _MAX_KERNELS_IN_MARKDOWN:,} more")
    return "\n".join([*lines, "", ""])


def _as_text(text: str) -> str:
    """Escape a sentence. GitHub links addresses, mentions and emoji in plain text, so those become code."""
    return " ".join(
        f"<code>{_escaped(word)}</code>" if re.search(r"[@#:]\S|www\.", word) else _escaped(word)
        for word in text.split(" ")
    )


def _escaped(text: str) -> str:
    """Write each character that Markdown or HTML could act on as a reference, which neither does."""
    return re.sub(r"[^A-Za-z0-9 ,.]", lambda match: f"&#{ord(match[0])};", text)


def failure_to_markdown(program: str, cause: str) -> str:
    """Describe a run in which the cache failed before the command started."""
    return f"\n### tunecache: {_as_text(program)}\n\n- The cache failed: {_as_text(cause)}\n\n"


def add_to_github_summary(markdown: str, environment: Mapping[str, str]) -> None:
    if path := environment.get("GITHUB_STEP_SUMMARY"):
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(markdown)
