"""Inductor puts this folder on its compile workers' path, so they get the stand-in too."""

import stand_in_gpu  # noqa: F401
