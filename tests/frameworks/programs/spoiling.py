"""Lets a program share an artifact that has the right checksum, but cannot be loaded."""

import sys
from contextlib import contextmanager
from unittest import mock


@contextmanager
def spoiled_uploads(is_wanted):
    if not is_wanted:
        yield
        return
    (artifacts,) = (module for name, module in sys.modules.items() if name.endswith(".common.artifacts"))
    share = artifacts.share

    def spoil(key, files, **options):
        share(key, dict.fromkeys(files, b"spoiled"), **options)

    with mock.patch.object(artifacts, "share", spoil):
        yield
