"""Divides a limited resource, such as connections or memory, among the callers of a server."""

import asyncio
from collections import deque

from tunecache.core.errors import OverloadedError

# This is a token's name. None stands for a caller that has no one to share with, and may take everything.
Caller = str | None


class Shares:
    """Counts what each caller holds of one resource.

    A caller may hold `ratio` times what it leaves free. With a ratio of 3, a lone caller gets three quarters,
    and each further caller gets three quarters of the rest. A whole fleet often has one token, so fixed
    equal shares would waste most of the server.
    """

    def __init__(self, total: int, ratio: float = 3) -> None:
        self.total = self.free = total
        self._ratio = ratio
        self._held: dict[Caller, int] = {}

    def largest_share(self, caller: Caller) -> int:
        return self.total if caller is None else int(self.total * self._ratio / (self._ratio + 1))

    def take(self, caller: Caller, amount: int = 1) -> bool:
        """Give `amount` to the caller and return True, unless that would exceed its share."""
        held = self._held.get(caller, 0) + amount
        left = self.free - amount
        if left < 0 or (held > max(1, self._ratio * left) and caller is not None):
            return False
        self._held[caller] = held
        self.free = left
        return True

    def give_back(self, caller: Caller, amount: int = 1) -> None:
        self.free += amount
        if held := self._held.pop(caller) - amount:
            self._held[caller] = held


class FairQueue:
    """A semaphore that gives each caller a share of its slots, and serves the waiting callers in turn."""

    def __init__(self, description: str, shares: Shares, wait_seconds: float) -> None:
        self._description = description
        self._shares = shares
        self._wait_seconds = wait_seconds
        self._waiting: dict[Caller, deque[asyncio.Future[None]]] = {}

    async def acquire(self, caller: Caller) -> None:
        if caller not in self._waiting and self._shares.take(caller):
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(caller, deque()).append(turn)
        try:
            async with asyncio.timeout(self._wait_seconds):
                await asyncio.shield(turn)
        except BaseException as error:
            self._stop_waiting(caller, turn)
            if isinstance(error, TimeoutError):
                raise OverloadedError(
                    f"waited {self._wait_seconds:g} s for a share of the server's {self._shares.total} "
                    f"{self._description}. Try again shortly."
                ) from None
            raise

    def release(self, caller: Caller) -> None:
        self._shares.give_back(caller)
        # A free slot also raises the shares, so more than one waiter may be able to go on.
        while any(map(self._serve, list(self._waiting))):
            pass

    def _serve(self, caller: Caller) -> bool:
        """Give a slot to the caller's oldest waiter if its share allows, and move the caller to the back."""
        if not self._shares.take(caller):
            return False
        turns = self._waiting.pop(caller)
        turns.popleft().set_result(None)
        if turns:
            self._waiting[caller] = turns
        return True

    def _stop_waiting(self, caller: Caller, turn: asyncio.Future[None]) -> None:
        if turn.done():  # The slot arrived together with the timeout or the cancellation.
            self.release(caller)
            return
        self._waiting[caller].remove(turn)
        if not self._waiting[caller]:
            del self._waiting[caller]
