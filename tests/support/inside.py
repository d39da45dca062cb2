"""Helpers for tests that call the services directly, without HTTP."""

from tests.support.samples import gemm
from tunecache.core.entries import Submission
from tunecache.core.keys import Key
from tunecache.core.limits import Limits
from tunecache.kinds.xla import classic
from tunecache.service.entries.writes import Write


def keys(names):
    return [Key("gpu", f"hlo {name}", 45) for name in names]


def write(keys, algorithm=1, writer="test", labels=(), **options):
    result = classic.read_result(gemm(algorithm), Limits())
    return Write([Submission(key, result) for key in keys], writer, dict(labels), **options)


async def bump(replica, namespace_name="default"):
    await replica.invalidation.bump(namespace_name, to=None, if_version=None, actor="test", reason=None)


async def invalidate(replica, entry_filter, namespace_name="default", **options):
    await replica.invalidation.invalidate(
        namespace_name, entry_filter, dry_run=False, actor="test", reason=None, **options
    )
