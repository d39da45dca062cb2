import asyncio
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunecache.core.errors import OverloadedError
from tunecache.core.fair_share import FairQueue, Shares

callers = st.sampled_from("abc")


@given(total=st.integers(2, 1000), steps=st.lists(st.tuples(callers, st.integers(-300, 300))))
def test_shares_add_up_and_no_caller_ever_holds_everything(total, steps):
    shares, held = Shares(total), Counter()
    for caller, amount in steps:
        if amount > 0 and shares.take(caller, amount):
            held[caller] += amount
        elif amount < 0 and held[caller]:
            shares.give_back(caller, returned := min(-amount, held[caller]))
            held[caller] -= returned
        assert shares.free == total - held.total() >= 0
        assert held[caller] <= shares.largest_share(caller) < total


def test_each_caller_gets_three_quarters_of_what_is_left_unless_it_is_alone():
    shares = Shares(512)
    assert [sum(shares.take(caller) for _ in range(512)) for caller in "abc"] == [384, 96, 24]
    assert Shares(512).take(None, 512)


def test_waiting_callers_take_turns():
    async def order():
        queue, served = FairQueue("slots", Shares(1), wait_seconds=60), []

        async def use(caller):
            await queue.acquire(caller)
            served.append(caller)
            await asyncio.sleep(0)
            queue.release(caller)

        await asyncio.gather(*map(use, "aaaaabbc"))
        return "".join(served)

    assert asyncio.run(order()) == "aabcabaa"


@given(steps=st.lists(st.tuples(callers, st.integers(0, 6), st.integers(0, 12)), max_size=12))
def test_cancelled_waiters_lose_no_slot(steps):
    async def free_at_the_end():
        shares = Shares(2)
        queue = FairQueue("slots", shares, wait_seconds=60)

        async def pass_turns(count):
            for _ in range(count):
                await asyncio.sleep(0)

        async def use(caller, turns):
            await queue.acquire(caller)
            try:
                await pass_turns(turns)
            finally:
                queue.release(caller)

        async def use_and_cancel(caller, turns, patience):
            task = asyncio.create_task(use(caller, turns))
            await pass_turns(patience)
            task.cancel()
            await asyncio.wait([task])

        await asyncio.gather(*(use_and_cancel(*step) for step in steps))
        return shares.free

    assert asyncio.run(free_at_the_end()) == 2


def test_wait_that_is_too_long_names_the_resource():
    async def wait():
        queue = FairQueue("threads", Shares(1), wait_seconds=0)
        await queue.acquire("a")
        await queue.acquire("b")

    with pytest.raises(OverloadedError, match="server's 1 threads"):
        asyncio.run(wait())
