"""The function mode that sees each of a script's tensor calls, and chooses which to keep."""

from __future__ import annotations

import inspect
import os
import sys
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import overrides

from difftest._data.arrays import is_inexact
from difftest._data.calls import Call
from difftest._data.op_names import op_names
from difftest_backends.torch import trace_calls, trace_sites
from difftest_backends.torch.trace_calls import Unrecordable
from difftest_backends.torch.trace_store import Store

# This limit is for one op on one line: `data[i]` in a loop has as many signatures as the loop has turns.
MAX_SIGNATURES = 16
_ATTENTION = "nn.functional.scaled_dot_product_attention"
# Each of these functions is a whole layer. The calls inside it are recorded, as they say more about a port.
_OPENED = ("nn.functional.multi_head_attention_forward",)
# The input of these ops is mostly `torch.empty`: leftover memory, which may hold anything.
_FILLS = ("Tensor.fill_", "Tensor.normal_", "Tensor.uniform_", "Tensor.zero_")
_FILLER = 7  # not zero, so that a fill that does nothing still shows
_NO_PROMISE = "it draws random numbers, and no case says what its result must satisfy"
_GRADIENTS = "it is autograd itself; the grad check compares each op's gradient"
_REASONS = {
    "Tensor.backward": _GRADIENTS,
    "autograd.backward": _GRADIENTS,
    "autograd.grad": _GRADIENTS,
    **dict.fromkeys(
        ("Tensor.as_strided", "Tensor.as_strided_", "as_strided", "as_strided_"),
        "it reads a tensor's storage, which a call file does not hold",
    ),
}


@dataclass
class _Group:
    """The calls of one op on one line, with the same dtypes, ranks and options."""

    kept: dict[Any, list[dict[str, Any]]] = field(default_factory=dict)  # by exact signature
    refusal: str = ""


@dataclass
class _Candidate:
    call: Call
    group: _Group
    signature: Any
    random_state: list[bytes] | None  # None if the op may be random


class Recorder(overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, setup: dict[str, Any]) -> None:
        super().__init__()
        self.store = Store(Path(setup["out"]), Path(setup["tally"]), setup["max_bytes"])
        self.keep, self.random_ops = setup["keep"], frozenset(setup["random_ops"])
        self.folder = setup["folder"]
        self.script = os.path.normpath(os.path.join(self.folder, setup["script"]))
        self.groups: dict[Any, _Group] = defaultdict(_Group)
        self.active = True

    def stand_down(self) -> None:
        """In a fork, such as a DataLoader's worker, which would write over its parent's files."""
        self.active = False

    def finish(self) -> None:
        if self.active:
            self.active = False
            self.store.finish()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self.active:
            return func(*args, **kwargs)
        caller = sys._getframe(1)
        op = trace_calls.name_of(func, caller)
        if op is not None and _can_open(op, func):
            with self:
                return overrides.redispatch_function(func, types, args, kwargs)
        candidate = None
        if op is None:
            self.store.bookkeeping += 1
        else:
            try:
                # Neither a tensor subclass nor the user's own modes may see our copies being made.
                with torch._C.DisableTorchFunction():
                    candidate = self._before(op, func, args, kwargs, caller)
            except Exception as error:  # whatever goes wrong here, the script goes on
                self._leave_out(op, error, caller)
        try:
            result = func(*args, **kwargs)
        except Exception as error:
            if candidate:
                self._leave_out(candidate.call.op, Unrecordable(f"it raised {type(error).__name__}"), caller)
            raise
        if candidate:
            try:
                with torch._C.DisableTorchFunction():
                    self._after(candidate, result)
            except Exception as error:
                self._leave_out(candidate.call.op, error, caller)
        return result

    def _before(self, op: str, func: Any, args: Any, given: Any, caller: FrameType) -> _Candidate | None:
        """Copies the arguments of a call that is to be kept, or counts it with a kept one."""
        op, args, kwargs = trace_calls.portable(op, func, args, given)
        if op == "Tensor.to" and len(args) == 1:
            self.store.bookkeeping += 1
            return None
        if op in _REASONS or op not in op_names():
            raise Unrecordable(_REASONS.get(op, "it is not one of PyTorch's public tensor ops"))
        if torch.jit.is_tracing():
            raise Unrecordable("it ran under torch.jit.trace")
        site = trace_sites.site_of(caller, self.script)
        group = self.groups[op, site, trace_calls.signature((args, kwargs), exact=False)]
        if group.refusal:
            raise Unrecordable(group.refusal)
        signature = trace_calls.signature((args, kwargs), exact=True)
        alike = group.kept.get(signature, [])
        has_room = len(alike) < self.keep if alike else len(group.kept) < MAX_SIGNATURES
        refusal = self.store.refusal(trace_calls.size_in_bytes((args, kwargs))) if has_room else ""
        if refusal and not alike:
            raise Unrecordable(refusal)
        if refusal or not has_room:
            stand_ins = alike or [meta for metas in group.kept.values() for meta in metas]
            min(stand_ins, key=lambda meta: meta["count"])["count"] += 1
            return None

        meta = {
            **trace_sites.describe(site, self.folder),
            "module": trace_sites.module_path(caller),
            "count": 1,
        }
        may_be_random = op in self.random_ops
        if op == _ATTENTION and (args[4] if len(args) > 4 else kwargs.get("dropout_p")):
            # Dropout would leave nothing of the attention to compare.
            args = (*args[:4], 0.0, *args[5:]) if len(args) > 4 else args
            kwargs = {name: value for name, value in kwargs.items() if name != "dropout_p"}
            meta["note"], may_be_random = "recorded without its dropout", True
        if given.get("generator") is not None and not may_be_random:
            raise Unrecordable(_NO_PROMISE)
        copies = {name: trace_calls.copied(value) for name, value in kwargs.items()}
        args = trace_calls.copied(tuple(args))
        if op in _FILLS:
            args = (args[0].holding(np.full(args[0].shape, _FILLER)), *args[1:])
        call = Call("", op, args, copies, meta=meta)
        return _Candidate(call, group, signature, None if may_be_random else _random_state())

    def _after(self, candidate: _Candidate, result: Any) -> None:
        call, group = candidate.call, candidate.group
        if result is NotImplemented:
            return  # Python goes on to the other operand's method
        if candidate.random_state not in (None, _random_state()):
            group.refusal = _NO_PROMISE
            raise Unrecordable(_NO_PROMISE)
        outputs = result if isinstance(result, (tuple, list)) else [result]
        if call.op != "Tensor.__setitem__" and not any(
            getattr(each, "requires_grad", False) for each in outputs
        ):
            # No gradient flowed through this tensor in the model, so none is asked of a backend.
            call = call.with_arrays(replace(each, constant=is_inexact(each.dtype)) for each in call.arrays)
        meta = self.store.add(replace(call, id=f"call-{len(self.store.lines) + 1}"))
        group.kept.setdefault(candidate.signature, []).append(meta)

    def _leave_out(self, op: str, error: Exception, caller: FrameType) -> None:
        reason = str(error).partition("\n")[0][:200]
        if not isinstance(error, Unrecordable):
            reason = self.store.failure or f"its arguments cannot be copied: {reason}"
        source = trace_sites.describe(trace_sites.site_of(caller, self.script), self.folder)["source"]
        self.store.leave_out(op, reason, source)


def _can_open(op: str, function: Any) -> bool:
    """Whether to record what a function written in Python calls, such as `nn.init.uniform_`, in its place."""
    composite = op in _OPENED or (op not in op_names() and op not in _REASONS)
    return composite and inspect.isfunction(function) and hasattr(overrides, "redispatch_function")


def _random_state() -> list[bytes]:
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]
    return [state.numpy().tobytes() for state in states]
