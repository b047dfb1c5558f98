"""Which calls run with the framework's own threads, because one thread could hide a fault in them."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from difftest._data.arrays import Array, is_inexact, smallest_normal
from difftest._data.steps import Step
from difftest._source.own_modules import own_names
from difftest.adapter import Adapter

# MindSpore's `ParallelLaunch` splits work into blocks of this many elements. PyTorch's have 2,048 or 32,768.
LARGEST_UNSPLIT = 128


def needs_threads(step: Step, adapter: Adapter, device: str) -> bool:
    """Whether the step runs with the framework's own threads.

    The answer depends on the step alone, so triage and a rerun choose alike. A script always has threads.
    """
    if device != "cpu":
        return False
    call = step.call
    later_rounds = call.dynamic.then if call.dynamic else ()
    arrays = [*call.arrays, *(given for inputs in later_rounds for given in inputs)]
    sizes = [given.size for given in arrays]
    with contextlib.suppress(ValueError, RuntimeError):
        sizes.append(math.prod(np.broadcast_shapes(*(given.shape for given in call.arrays))))
    sizes += _stated_sizes([(part.args, part.kwargs) for part in (call, *call.steps)])
    # The size from which a user's kernel splits its work is unknown, and `omp parallel for` does so at any size.
    is_users = any(own_names(part, adapter) for part in (step, *step.inner))
    return max(sizes, default=0) > (1 if is_users else LARGEST_UNSPLIT) or any(map(_has_subnormal, arrays))


def _stated_sizes(value: Any) -> Iterator[int]:
    """The integers and the shapes' sizes among the arguments. Any may be the output's size, as in `ones((64, 64))`."""
    if type(value) is int:
        yield value
    elif isinstance(value, dict):
        yield from _stated_sizes([[item] for item in value.values()])
    elif isinstance(value, (tuple, list)):
        yield math.prod(item for item in value if type(item) is int)
        for item in value:
            yield from _stated_sizes(item)


def _has_subnormal(given: Array) -> bool:
    """Whether the array holds a subnormal number. Each thread has its own setting for taking those as zero."""
    if not is_inexact(given.dtype):
        return False
    parts = np.abs([given.values.real, given.values.imag])
    return bool(((parts > 0) & (parts < smallest_normal(given.dtype))).any())
