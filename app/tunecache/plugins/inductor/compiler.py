"""Installs the parts of the plugin that act while a graph compiles. Compile workers do without them."""

from ..common import artifacts, compat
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
    with artifacts.catch_errors():  # This comes first, since `graphs` must check the graphs that it adds.
        from . import shared_graphs

        shared_graphs.install()
    for part in (failures, fusion, graphs, padding, templates):
        part.install()
    with artifacts.catch_errors():  # A release that lacks its hooks still shares its tuning results.
        from . import cpp_objects

        cpp_objects.install()
