"""The context that every page shares: the viewer, the namespace and the time window."""

import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Annotated
from urllib.parse import urlencode

from fastapi import Depends, Request

from tunecache.api.dependencies import replica_of, settings_of
from tunecache.core.defaults import DEFAULT_NAMESPACE
from tunecache.core.namespaces import Namespace
from tunecache.core.tokens import EVERY_NAMESPACE, Token
from tunecache.core.validation import check_name
from tunecache.dashboard.viewer import identify_viewer
from tunecache.dashboard.windows import DEFAULT_WINDOW, WINDOWS, WindowChoice, WindowName


@dataclass(frozen=True, slots=True)
class PageContext:
    """Who is viewing a page, and which namespace and window they have chosen."""

    viewer: Token
    signed_in: bool
    namespace_name: str
    namespaces: list[str]  # The viewer may see these. Some may only have had lookups or jobs so far.
    window_name: WindowName
    path_prefix: str

    @property
    def window(self) -> WindowChoice:
        return WINDOWS[self.window_name]

    @property
    def since(self) -> datetime:
        """The start of the window, rounded down to a step so that a chart's first point is complete."""
        start = time.time() - self.window.seconds
        return datetime.fromtimestamp(start - start % self.window.step, UTC)

    def url(self, path: str, **query: object) -> str:
        """Build a link that keeps the namespace and window, and leaves out empty and default values."""
        query = {"namespace": self.namespace_name, "window": self.window_name, **query}
        if query["window"] == DEFAULT_WINDOW:
            del query["window"]
        return (
            f"{self.path_prefix}{path}?{urlencode({name: value for name, value in query.items() if value})}"
        )


async def _page_context(
    request: Request, namespace: str = "", window: WindowName = DEFAULT_WINDOW
) -> PageContext:
    viewer, signed_in = await identify_viewer(request)
    listing = replica_of(request).listing
    visible = {listed.name: listed for listed in await listing.namespaces(viewer)}
    default = PageContext(
        viewer=viewer,
        signed_in=signed_in,
        namespace_name=_default_namespace(viewer, visible),
        namespaces=sorted({*visible, *await listing.names_with_traffic(viewer)}),
        window_name=window,
        path_prefix=settings_of(request).path_prefix,
    )
    # This is stored before the access check, so that an error page can still link back and offer sign-out.
    request.state.page_context = default
    namespace_name = check_name("namespace", namespace or default.namespace_name)
    viewer.require("read", namespace_name)
    context = replace(default, namespace_name=namespace_name)
    request.state.page_context = context
    return context


PageContextDep = Annotated[PageContext, Depends(_page_context)]


def _default_namespace(viewer: Token, visible: dict[str, Namespace]) -> str:
    if viewer.namespace != EVERY_NAMESPACE:
        return viewer.namespace
    in_use = [namespace.name for namespace in visible.values() if namespace.sequence]
    return in_use[0] if in_use and DEFAULT_NAMESPACE not in in_use else DEFAULT_NAMESPACE
