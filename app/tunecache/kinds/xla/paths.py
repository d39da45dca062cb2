"""Defines the names that XLA gives to its cache files."""

import re

from tunecache.core.errors import InvalidInputError, excerpt
from tunecache.core.keys import DIGEST, XLA, Key, KeyOrDigest

# XLA reads a file as text if its name has one of these suffixes in lower case, and otherwise as binary.
TEXT_SUFFIXES = (".txt", ".textproto", ".prototxt", ".pbtxt", ".txtpb")
BINARY_SUFFIXES = (".pb", ".binpb", ".bin")

DEVICE_FINGERPRINT = re.compile(r"[0-9a-f]{16}")
# An explicit version becomes a directory, so it must not be hidden, "..", or named like an entry's file.
TARGET = re.compile(r"(?:(?![0-9a-f]{32}\.pb/)[^./\\\0-\x1f][^/\\\0-\x1f]{0,62}/)?[0-9a-f]{32}")

CLASSIC_FILE = re.compile(rf"({DIGEST.pattern})\.textproto")
DIRECTORY_FILE = re.compile(rf"{CLASSIC_FILE.pattern}|{DEVICE_FINGERPRINT.pattern}/{TARGET.pattern}\.pb")
DEVICE_FILE = re.compile(rf"{DEVICE_FINGERPRINT.pattern}/autotuner_cache\.pb")


def check_served_path(name: str) -> None:
    """Accept only XLA's own file names from the server, so that no path leaves the cache directory."""
    if not DIRECTORY_FILE.fullmatch(name):
        raise InvalidInputError(f"the server named a file {excerpt(name)}, which is not one of XLA's.")


def directory_path(digest: str, key: KeyOrDigest | None) -> str:
    """Return the path at which XLA looks for an entry, relative to its cache directory."""
    if isinstance(key, Key) and key.kind != XLA:
        return fingerprint_path(key)
    return f"{digest}.textproto"


def fingerprint_path(key: Key) -> str:
    return f"{key.device}/{key.hlo}.pb"


def device_path(path: str) -> str:
    """Return the file that holds all fingerprint entries of a device, given the path of one of them."""
    return f"{path.partition('/')[0]}/autotuner_cache.pb"
