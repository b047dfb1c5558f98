"""An optimizer's step on the reference. With large weights it is taken for one at a time, whose state then goes to disk."""

from __future__ import annotations

import gc
import os
import tempfile
import weakref
from collections.abc import Callable
from typing import Any

import torch

from difftest_backends.torch.float64 import LARGE

_FOLDERS: Any = weakref.WeakKeyDictionary()  # each optimizer's, which goes when the optimizer does


def take_step(
    update: Callable[..., Any],
    optimizer: Any,
    parameters: list[Any],
    gradient_at: Callable[[int], Any],
    in_float64: bool,
) -> None:
    pending, is_apart = list(range(len(parameters))), _treats_weights_apart(optimizer)
    for index in [index for index in pending if is_apart and parameters[index].numel() >= LARGE]:
        pending.remove(index)
        if optimizer not in _FOLDERS:
            _FOLDERS[optimizer] = tempfile.TemporaryDirectory(dir=".")
        weight, file = parameters[index], os.path.join(_FOLDERS[optimizer].name, str(index))
        if os.path.exists(file):
            optimizer.state[weight] = torch.load(file)
        _step(update, optimizer, [weight], [gradient_at(index)], in_float64)
        # The older format computes no checksums. Either keeps the tensors in a cycle, and workers have garbage collection off.
        torch.save(optimizer.state.pop(weight, {}), file, _use_new_zipfile_serialization=False)
        gc.collect(0)
    _step(
        update,
        optimizer,
        [parameters[index] for index in pending],
        list(map(gradient_at, pending)),
        in_float64,
    )


def _treats_weights_apart(optimizer: Any) -> bool:
    """PyTorch's own optimizers skip a weight without a gradient. A subclass or a hook may count steps, or use all weights."""
    is_pytorchs = type(optimizer).__module__.startswith("torch.optim.")
    return is_pytorchs and not (optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks)


def _step(
    update: Callable[..., Any], optimizer: Any, weights: list[Any], grads: list[Any], in_float64: bool
) -> None:
    with torch._C.DisableTorchFunction():
        narrow = [in_float64 and weight.dtype == torch.float32 for weight in weights]
        for index, weight in enumerate(weights):
            if narrow[index]:
                weight.data, grads[index] = weight.data.double(), grads[index].double()
    update(optimizer, weights, grads)
    with torch._C.DisableTorchFunction():
        for weight, was_narrow in zip(weights, narrow):
            weight.grad = None
            if was_narrow:
                weight.data = weight.data.float()
