"""Bumps a namespace or undoes a change exactly once, however often the request has to be sent."""

from tunecache.client.api import ApiClient
from tunecache.client.schemas import NamespaceOut, UndoOut
from tunecache.core.errors import NotFoundError, PreconditionError, UnavailableError


def bump(api: ApiClient, *, from_version: int, to: int | None, reason: str | None) -> NamespaceOut:
    try:
        could_bump = api.get_namespace()["version"] == from_version
    except NotFoundError:  # The bump is still sent, so that a bad argument is reported first.
        could_bump = False
    retries_before = api.retries
    try:
        return api.bump(if_version=from_version, to=to, reason=reason)
    except UnavailableError as error:
        raise UnavailableError(
            f"{error} The bump may have happened. To be sure of bumping only once, "
            f"repeat it with --if-version {from_version}."
        ) from None
    except PreconditionError:
        if api.retries == retries_before or not could_bump:
            raise
        # An earlier attempt may have succeeded, and its response been lost. The server waited for every
        # replica before it refused this attempt, so the bump has then taken effect everywhere.
        expected = (from_version + 1 if to is None else to, reason or None)
        events = api.list_audit_events({"namespace": api.namespace}, slow=False)["events"]
        for event in events:
            if event["action"] == "bump" and (event["details"]["version"], event["reason"]) == expected:
                return api.get_namespace()
        raise


def preview_undo(api: ApiClient, audit_id: int | None) -> UndoOut:
    return api.undo({"audit_id": audit_id, "dry_run": True})


def undo(api: ApiClient, preview: UndoOut, reason: str | None) -> UndoOut:
    """Undo the change that was previewed, even if a later one has been made since."""
    audit_id = preview["event"]["id"]
    try:
        return api.undo({"audit_id": audit_id, "reason": reason})
    except UnavailableError as error:
        raise UnavailableError(
            f"{error} The undo may have happened. It is safe to run `tunecache undo {audit_id}` again."
        ) from None
    except PreconditionError:
        # An earlier attempt may have succeeded, and its response been lost.
        for event in api.list_audit_events({"namespace": api.namespace}, slow=False)["events"]:
            details = event["details"]
            if event["action"] == "undo" and details["audit_id"] == audit_id:
                namespace = api.get_namespace()
                return {
                    **preview,
                    "version": namespace["version"],
                    "epoch": namespace["epoch"],
                    "restored": details["entries"],
                    "displaced": details["displaced"],
                    "moved": details["moved"],
                    "still_invalid": details["still_invalid"],
                    "dry_run": False,
                }
        raise
