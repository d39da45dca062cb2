"""Turns the cache on from inside a program, in place of `tunecache run`."""

from collections.abc import Mapping

from tunecache.core.validation import check_labels
from tunecache.plugins.bootstrap import hook


def enable(
    url: str | None = None,
    *,
    namespace: str | None = None,
    token: str | None = None,
    labels: Mapping[str, str] | None = None,
) -> None:
    """Share the results of every tuner that has a plugin, in this process and those that it starts.

    Call it before the first compile, and again to switch to another token. Arguments that are None are read
    from the environment. It raises an error only for invalid labels. If the cache cannot be used, it logs a
    warning.
    """
    given = {"url": url, "namespace": namespace, "labels": labels and check_labels(labels)}
    hook.enable({name: value for name, value in given.items() if value is not None}, token)
