"""A socket that shares a process with the user's program, and never touches that program's descriptors."""

import _socket
import fcntl
import os

# A program that closes its standard streams expects to get their numbers back, and a script may use any of
# the first ten. Linux has to grow its table for a number from 64 on, which is slow.
FIRST_DESCRIPTOR = 50


class OwnSocket(_socket.socket):
    """A socket that notices when the program has closed it, as a daemon does, and has reused its number.

    It bypasses the `socket` module, which test suites and event loops replace.
    """

    def __init__(self, original: _socket.socket) -> None:
        """Take the place of `original`, and close that."""
        try:
            super().__init__(fileno=fcntl.fcntl(original, fcntl.F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR))
        finally:
            original.close()
        self._identity = os.fstat(self.fileno())

    def is_open(self) -> bool:
        """Return whether the descriptor is still this socket. If it is not, it is never used again."""
        try:
            if os.path.samestat(os.fstat(self.fileno()), self._identity):
                return True
        except OSError:
            pass
        self.detach()
        return False

    def close(self) -> None:
        if self.is_open():
            super().close()

    def __del__(self) -> None:
        self.detach()  # As Python exits, it may be too late to check whose descriptor this is.
