"""The stopwatch."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any


def seconds_of(function: Callable[..., object], *args: Any, **kwargs: Any) -> float:
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def seconds_per_call(function: Callable[[Any], object], inputs: Sequence[Any], duration: float) -> float:
    """The mean time of a call, taking `inputs` in turn for at least `duration` seconds and one pass."""
    calls, start = 0, time.perf_counter()
    while True:
        for item in inputs:
            function(item)
        calls += len(inputs)
        elapsed = time.perf_counter() - start
        if elapsed >= duration:
            return elapsed / calls
