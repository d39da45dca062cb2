"""Reads and writes small files quickly.

A cache directory has thousands of files, on which pathlib would spend more time than the disk does.
"""

import io
import os


def read_whole(path: str | int) -> bytes:
    with io.FileIO(path) as file:
        return file.readall()


def has_content(path: str, content: bytes) -> bool:
    """Return whether a file can be read and holds exactly this. It takes half the system calls of a read."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, len(content) + 1) == content
        finally:
            os.close(descriptor)
    except OSError:
        return False


def write_whole(path: str, content: bytes, flags: int = os.O_TRUNC) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o666)
    try:
        while content:
            content = content[os.write(descriptor, content) :]
    finally:
        os.close(descriptor)
