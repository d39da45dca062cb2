"""Puts what a job has done into words, for the terminal and for the job summary of GitHub Actions."""

import re
from collections.abc import Mapping
from pathlib import Path

from tunecache.agent.report import artifact_usage
from tunecache.agent.report.outcome import Outcome, exit_status
from tunecache.core.durations import format_duration
from tunecache.core.sizes import format_bytes

_MAX_NAMED_KERNELS = 10
_MAX_KERNELS_IN_MARKDOWN = 100
_LATER = "to be shared on a later run with the same URL and token"
_WHY_NONE: Mapping[str | None, str] = {
    None: " but not shared",
    "waiting": f", {_LATER}",
    "outdated": " but not shared, since entries were invalidated meanwhile",
    "read_only": "",
    "frozen": ", which {option} forbids",
}
_WHY_NOT_THE_OTHERS: Mapping[str | None, str] = {
    "waiting": f", and the others {_LATER}",
    "outdated": ", since entries like the others were invalidated meanwhile",
}
_JSON_TIMES = ("saved_seconds", "timed_hits", "tuning_seconds")
_JSON_COMPILES = ("tuning_compiles", "tuning_compile_seconds", "other_compiles", "other_compile_seconds")


def to_json(report: Outcome) -> dict[str, object]:
    """Return the summary's fields. Those after the first three are present only if they apply."""
    counts = report.counts
    reused = None if counts["ranks_with_unknown_hits"] else counts["hits"]
    fields: dict[str, object] = {"reused": reused, "tuned": counts["tuned"], "shared": counts["shared"]}
    if report.unshared_seconds:
        fields["unshared_seconds"] = counts["unshared_seconds"]
    for names in (_JSON_TIMES, _JSON_COMPILES, artifact_usage.COUNTS):
        if any(counts[name] for name in names):
            fields |= {name: counts[name] for name in names}
    if report.job_url:
        fields["job_url"] = report.job_url
    return fields


def lines_for_misses(report: Outcome) -> list[str]:
    kernels = report.forbidden_kernels
    lines = [f"missed: {name}" for name in kernels[:_MAX_NAMED_KERNELS]]
    if len(kernels) > _MAX_NAMED_KERNELS:
        lines.append(f"missed: {len(kernels) - _MAX_NAMED_KERNELS:,} more kernels.")
    return lines


def to_lines(report: Outcome) -> list[str]:
    """Return the lines for a terminal. The counts come last, where scripts look for them."""
    link = [f"job: {report.job_url}"] if report.job_url else []
    return [*_time_lines(report), *link, _counts_line(report)]


def _time_lines(report: Outcome) -> list[str]:
    counts = report.counts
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
    if counts["artifacts_reused"] or counts["artifacts_built"]:
        lines.append(_compiled_code_line(counts))
    return lines


def _compiled_code_line(counts: Mapping[str, float]) -> str:
    reused, built, shared = (
        f"{counts[f'artifacts_{name}']:,} {name}" for name in ("reused", "built", "shared")
    )
    if counts["artifacts_reused"]:
        saved = format_duration(counts["compile_saved_seconds"])
        reused += f" ({format_bytes(counts['artifact_bytes_downloaded'])} downloaded, {saved} saved)"
    if counts["artifacts_shared"]:
        shared += f" ({format_bytes(counts['artifact_bytes_uploaded'])} uploaded)"
    return f"compiled code: {reused}, {built}, {shared}."


def _counts_line(report: Outcome) -> str:
    counts, reason = report.counts, report.why_not_shared
    tuned, shared = counts["tuned"], counts["shared"]
    reused = (
        "reuse unknown (no dump from XLA)"
        if counts["ranks_with_unknown_hits"]
        else f"{counts['hits']} reused"
    )
    if tuned == 0:
        outcome = ""
    elif shared == tuned:
        outcome = " and shared"
    elif shared:
        outcome = f", {shared} of them shared{_WHY_NOT_THE_OTHERS.get(reason, '')}"
    else:
        outcome = _WHY_NONE[reason].format(option=report.frozen_option)
    return f"{reused}, {tuned} tuned{outcome}"


def to_markdown(report: Outcome) -> str:
    failure = f" (exit status {exit_status(report.status)})" if report.status else ""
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
