"""Calls of Ray, kept off the gateway's loop. Through a client address, even awaiting one can block."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_threads = ThreadPoolExecutor(max_workers=2**15, thread_name_prefix="ray")
"""They are made on demand, and the bound is out of reach, so that one blocked call never delays another."""


def off_the_loop(work: Callable[[], Any]) -> "asyncio.Future[Any]":
    return asyncio.wrap_future(_threads.submit(work))


def remote_result(submit: Callable[[], Any]) -> "asyncio.Future[Any]":
    """`submit` starts a task or an actor's method. `ray.get` would hold one of the client server's 100 threads."""

    def wait() -> Any:
        reference = submit()
        return reference.future().result()

    return off_the_loop(wait)
