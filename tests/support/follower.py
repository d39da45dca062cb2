"""Follows `/changes` as the API's reference describes, without tunecache's own client."""


def follow(ns, cursor=None, **params):
    """Return every change after `cursor`, the cursor after them, and whether the server sent a reset."""
    changes, resets, more = [], [], True
    while more:
        page = ns.get("changes", **params, **({"cursor": cursor} if cursor else {}))
        changes, cursor, more = changes + page["results"], page["cursor"], page["more"]
        resets.append(page["reset"])
    return changes, cursor, any(resets)


def apply_change(files, change):
    """Update a directory, which maps each path to (preferred, sequence, digest, content)."""
    if change.get("removed"):
        if change["path"] in files and files[change["path"]][2] == change["digest"]:
            del files[change["path"]]
        return
    file = (change["preferred"], change["sequence"], change["digest"], change["file"]["content_base64"])
    files[change["file"]["path"]] = max(file, files.get(change["file"]["path"], file))
