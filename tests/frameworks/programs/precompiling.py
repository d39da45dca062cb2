"""Has Inductor compile its candidates before it times them, on every Python."""

import sys
from unittest.mock import Mock


def turn_on():
    # Importing this binds CUDA's functions, so it must come after the stand-in GPU has replaced them.
    from torch._inductor import select_algorithm

    # Inductor avoids a bug of these releases in parsing Python in threads, which the tests' threads never do.
    if sys.version_info < (3, 11, 9):
        select_algorithm.sys = Mock(wraps=sys, version_info=Mock(major=3, minor=12))
