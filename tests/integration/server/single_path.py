"""`python single_path.py PATH serve …` is `tunecache serve …` with only one of its request paths."""

import sys

from fastapi import HTTPException

from tunecache.api import auth
from tunecache.cli.main import main
from tunecache.server import app, fast_path


def regular_only():
    fast_path.with_direct_calls = lambda routed: routed
    fast_path.entries_from_memory = lambda replica: lambda url, headers, scope: None


def fast_only():
    """Respond with 418 to any data request that takes the regular path, unless it has `?regular=1`."""
    routed_app = app.routed_app

    def reject_unless_requested(regular: bool = False):
        if not regular:
            raise HTTPException(418)

    def rejecting_app():
        routed = routed_app()
        routed.dependency_overrides[auth.bearer_scheme] = reject_unless_requested
        return routed

    app.routed_app = rejecting_app


if __name__ == "__main__":
    globals()[sys.argv.pop(1)]()
    main()
