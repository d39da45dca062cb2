"""Installs the parts of the plugin that act while a graph compiles. Compile workers do without them."""

from ..common import compat
from . import kernels


def install() -> None:
    """Install all the parts, or else none. Without `graphs`, for example, choices would outlive a bump."""
    try:
        # If `kernels` has failed, this raises the same error again, so that there is only one warning.
        compat.require(kernels.NEEDS)
        from . import choices, failures, fusion, graphs, padding, templates

        for part in (choices, failures, fusion, graphs, padding, templates):
            compat.require(part.NEEDS)
    except Exception:
        kernels.uninstall()
        raise
    for part in (failures, fusion, graphs, padding, templates):
        part.install()
