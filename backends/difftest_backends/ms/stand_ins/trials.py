"""Finds out which kernels the device lacks, by trying them."""

from __future__ import annotations

import warnings
from contextlib import suppress
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor

from .dispatch import STAND_INS, Op, Trial, find, real_ops
from .tensors import is_float, values


def lacking() -> list[str]:
    """The stand-ins whose op cannot run here, forward or backward.

    A kernel that fails can leave MindSpore in a bad state, so this is for a process that does nothing else.
    """
    with real_ops(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Beside NumPy 2, the first view that MindSpore 2.10 takes in a process raises, whichever op takes it.
        with suppress(SystemError):
            _sample().swapaxes(0, 1)
        return sorted(s.name for s in STAND_INS.values() if s.trial and not _runs(find(s.op), s.trial))


def _sample() -> Tensor:
    return Tensor(np.array([[0.2, 0.4], [0.6, 0.8]], "float32"))


def _runs(op: Op, trial: Trial) -> bool:
    def first_output(x: Tensor) -> Any:
        result = trial(op, x * 1)  # An op may write to its input, which a leaf forbids.
        return result[0] if isinstance(result, (tuple, list)) else result

    try:
        output = first_output(_sample())
        if isinstance(output, Tensor):
            values(output)
            if is_float(output):
                values(ms.grad(first_output)(_sample()))
    except Exception:
        _discard_pending_errors()
        return False
    return True


def _discard_pending_errors() -> None:
    """Each of MindSpore's two queues can hold an error, which would otherwise be raised by the next trial."""
    for _ in range(2):
        with suppress(Exception):
            ms.runtime.synchronize()
