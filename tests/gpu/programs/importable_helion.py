"""Imports Helion, whose release 1.6 has a default that the dataclasses of Python 3.11 refuse."""

import dataclasses
from types import MappingProxyType
from unittest.mock import patch


def _field(*, original=dataclasses.field, **given):
    if isinstance(given.get("default"), MappingProxyType):
        given["default_factory"] = given.pop("default").copy
    return original(**given)


with patch.object(dataclasses, "field", _field):
    import helion
    import helion.language as hl

__all__ = ["helion", "hl"]
