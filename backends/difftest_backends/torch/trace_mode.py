"""The function mode that sees each of a script's tensor calls, and chooses which to keep."""

from __future__ import annotations

import inspect
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import overrides
from torch.optim.optimizer import register_optimizer_step_pre_hook

from difftest.plugins import Call, is_in_place, leaves, op_names
from difftest_backends.torch import trace_calls, trace_layers, trace_sites
from difftest_backends.torch.trace_calls import Unrecordable
from difftest_backends.torch.trace_layers import GroupHistory
from difftest_backends.torch.trace_store import TraceWriter

# This limit is for one op on one line: `data[i]` in a loop has as many signatures as the loop has turns.
MAX_SIGNATURES = 16
_ATTENTION = "nn.functional.scaled_dot_product_attention"
# Each of these functions is a whole layer, which a script calls by itself or from a layer that it has changed.
# The calls inside it are recorded, as they say more about a port.
_COMPOSITES = ("nn.functional.multi_head_attention_forward",)
# The input of these ops is mostly `torch.empty`: leftover memory, which may hold anything.
_FILLS = ("Tensor.fill_", "Tensor.normal_", "Tensor.uniform_", "Tensor.zero_")
_FILLER = 7  # not zero, so that a fill that does nothing still shows
_NO_PROMISE = "it draws random numbers, and no case says what its result must satisfy"
_GRADIENTS = "it is autograd itself; the grad check compares each op's gradient"
_BACKWARD = "plain_backward"  # the case that calls `backward()` as a script does
_CALLS_OF_BACKWARD = ("Tensor.backward", "autograd.backward")
_REASONS = {
    "autograd.grad": _GRADIENTS,
    **dict.fromkeys(
        ("Tensor.as_strided", "Tensor.as_strided_", "as_strided", "as_strided_"),
        "it reads a tensor's storage, which a call file does not hold",
    ),
}


@dataclass
class _CallGroup:
    """The calls of one op on one line, with the same dtypes, ranks and options."""

    kept: dict[Any, list[dict[str, Any]]] = field(default_factory=dict)  # by exact signature
    refusal: str = ""


@dataclass
class _Candidate:
    call: Call
    group: _CallGroup
    signature: Any
    random_state: list[bytes] | None  # None if the op may be random


class TraceMode(overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, setup: dict[str, Any]) -> None:
        super().__init__()
        self.writer = TraceWriter(Path(setup["out"]), Path(setup["tally"]), setup["max_bytes"])
        self.keep, self.random_ops = setup["keep"], frozenset(setup["random_ops"])
        self.folder = setup["folder"]
        self.script = os.path.normpath(os.path.join(self.folder, setup["script"]))
        self.groups: dict[Any, _CallGroup] = defaultdict(_CallGroup)
        self.explicit, self.optimizers = setup["explicit"], setup["optimizers"]
        self.constructions: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        self.histories: WeakKeyDictionary[Any, dict[int, GroupHistory]] = WeakKeyDictionary()
        self.active = True
        self.in_layer = self.has_gradients = False
        self.thread = threading.get_ident()

    def watch_layers_and_optimizers(self) -> None:
        """Records layers' calls and optimizers' steps. `_call_impl` is wrapped, as a global hook misses keyword inputs."""
        enter = torch.nn.Module._call_impl

        def entered(layer: Any, *args: Any, **kwargs: Any) -> Any:
            op = self._is_watching and not self.in_layer and trace_layers.layer_op(layer)
            if not op or not self._can_replay(op, layer):
                return enter(layer, *args, **kwargs)
            caller = sys._getframe(1)
            self.in_layer = True
            try:
                prepare = partial(self._before_layer, op, layer, args, kwargs, caller)
                return self._recorded(op, prepare, partial(enter, layer, *args, **kwargs), caller)
            finally:
                self.in_layer = False

        torch.nn.Module._call_impl = entered
        register_optimizer_step_pre_hook(self._before_step)

    @property
    def _is_watching(self) -> bool:
        return self.active and threading.get_ident() == self.thread and not torch.jit.is_tracing()

    def _can_replay(self, op: str, layer: Any) -> bool:
        """Whether a backend can build the layer again. If it cannot, the ops inside the layer are recorded."""
        if layer not in self.constructions:
            self.in_layer = True
            self.constructions[layer] = trace_layers.construction(layer, self.explicit.get(op, ()))
            self.in_layer = False
        return self.constructions[layer] is not None and ("Dropout" not in op or op in self.random_ops)

    def stop_in_fork(self) -> None:
        """Stops recording in a fork, such as a DataLoader's worker, which would write over its parent's files."""
        self.active = False

    def finish(self) -> None:
        if self.active:
            self.active = False
            self.writer.finish()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self.active or self.in_layer:
            return func(*args, **kwargs)
        caller = sys._getframe(1)
        op = None if trace_sites.is_internal(caller) else trace_calls.name_of(func, caller)
        if op is not None and _is_composite(op, func):
            with self:
                return overrides.redispatch_function(func, types, args, kwargs)
        if op is None:
            self.writer.bookkeeping += 1
            return func(*args, **kwargs)
        return self._recorded(
            op, partial(self._before, op, func, args, kwargs, caller), partial(func, *args, **kwargs), caller
        )

    def _recorded(
        self, op: str, prepare: Callable[[], _Candidate | None], run: Callable[[], Any], caller: FrameType
    ) -> Any:
        candidate = None
        try:
            # Neither a tensor subclass nor the user's own modes may see our copies being made.
            with torch._C.DisableTorchFunction():
                candidate = prepare()
        except Exception as error:  # whatever goes wrong here, the script goes on
            self._leave_out(op, error, caller)
        try:
            result = run()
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
            self.writer.bookkeeping += 1
            return None
        if op in _CALLS_OF_BACKWARD:
            # Each op's gradient is compared with that op. This call asks whether `backward()` works at all.
            op, args, kwargs, self.has_gradients = _BACKWARD, (torch.tensor([0.5, -1.0, 2.0]),), {}, True
        elif op in _REASONS or op not in op_names():
            raise Unrecordable(_REASONS.get(op, "it is not one of PyTorch's public tensor ops"))
        if torch.jit.is_tracing():
            raise Unrecordable("it ran under torch.jit.trace")
        if (admitted := self._admit(op, (args, kwargs), caller)) is None:
            return None
        group, signature, meta = admitted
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

    def _admit(
        self, op: str, arguments: Any, caller: FrameType, layer: Any = None
    ) -> tuple[_CallGroup, Any, dict[str, Any]] | None:
        """The group, signature and meta of a call that is to be kept. Any other is counted with a kept one."""
        site = trace_sites.site_of(caller, self.script), trace_sites.library_site(caller, self.script)
        group = self.groups[op, site, trace_calls.signature(arguments, exact=False)]
        if group.refusal:
            raise Unrecordable(group.refusal)
        signature = trace_calls.signature(arguments, exact=True)
        alike = group.kept.get(signature, [])
        has_room = len(alike) < self.keep if alike else len(group.kept) < MAX_SIGNATURES
        refusal = self.writer.refusal(trace_calls.size_in_bytes(arguments)) if has_room else ""
        if refusal and not alike:
            raise Unrecordable(refusal)
        if refusal or not has_room:
            similar = alike or [meta for metas in group.kept.values() for meta in metas]
            min(similar, key=lambda meta: meta["count"])["count"] += 1
            return None
        meta = self._meta(caller, layer)
        learns = torch.is_grad_enabled() and any(
            getattr(leaf, "requires_grad", False) for _, leaf in leaves(arguments)
        )
        return group, signature, {**meta, "phase": self._phase(op, bool(meta["module"]) or learns, caller)}

    def _meta(self, caller: FrameType, layer: Any = None) -> dict[str, Any]:
        meta = trace_sites.describe(trace_sites.site_of(caller, self.script), self.folder)
        library = trace_sites.library_site(caller, self.script)
        return {
            **meta,
            **({"library": trace_sites.library_line(library)} if library else {}),
            "module": trace_sites.module_path(caller, layer),
            "count": 1,
        }

    def _phase(self, op: str, is_of_the_model: bool, caller: FrameType) -> str:
        if op == _BACKWARD or is_of_the_model:
            return "backward" if op == _BACKWARD else "forward"
        by_hand = self.has_gradients and is_in_place(op) and not torch.is_grad_enabled()
        return "update" if by_hand or trace_sites.is_in_a_step(caller) else "set-up"

    def _before_layer(
        self, op: str, layer: Any, args: Any, given: Any, caller: FrameType
    ) -> _Candidate | None:
        (init, options), state = self.constructions[layer], trace_layers.state_of(layer)
        args = trace_layers.positional(layer, args, given)
        if (admitted := self._admit(op, (args, init, options, state, layer.training), caller, layer)) is None:
            return None
        group, signature, meta = admitted
        has_dropout = layer.training and options.get("dropout", "Transformer" in op)
        if has_dropout:
            options, meta["note"] = {**options, "dropout": 0.0}, "recorded without its dropout"
        state = {name: trace_calls.copied(tensor) for name, tensor in state.items()}
        kwargs = {"init": init, "options": options, "state": state, "training": layer.training}
        call = Call("", op, trace_calls.copied(args), kwargs, meta=meta)
        return _Candidate(
            call, group, signature, None if has_dropout or op in self.random_ops else _random_state()
        )

    def _before_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        """Records an optimizer's step. Each of the first is kept with all those before it, since there is a state."""
        kind, caller = type(optimizer), sys._getframe(1)
        op = f"optim.{kind.__name__}"
        # The user's own optimizer is recorded as the ops that it calls.
        if not self._is_watching or not kind.step.__module__.startswith("torch.optim"):
            return
        try:
            if op not in self.optimizers or getattr(torch.optim, kind.__name__) is not kind:
                raise Unrecordable("difftest has no case for this optimizer")
            with torch._C.DisableTorchFunction():
                for number, group in enumerate(optimizer.param_groups):
                    self._step_of_group(op, optimizer, number, group, caller)
        except Exception as error:
            self._leave_out(op, error, caller)

    def _step_of_group(
        self, op: str, optimizer: Any, number: int, group: dict[str, Any], caller: FrameType
    ) -> None:
        histories = self.histories.setdefault(optimizer, {})
        history = histories.get(number) or GroupHistory.of(group)
        if not history.chosen:
            raise Unrecordable("its parameters had no gradients before the step, as with a closure")
        histories[number] = history
        if history.meta and len(history.gradients) == trace_layers.MAX_STEPS:
            history.meta["count"] += 1
            return
        if refusal := self.writer.refusal(0):
            raise Unrecordable(refusal)
        history.add_step()
        meta, settings = {**self._meta(caller), "phase": "update"}, trace_layers.settings_of(optimizer, group)
        history.meta = self._add(Call("", op, (history.start, list(history.gradients)), settings, meta=meta))

    def _add(self, call: Call) -> dict[str, Any]:
        return self.writer.add(replace(call, id=f"call-{len(self.writer.lines) + 1}"))

    def _after(self, candidate: _Candidate, result: Any) -> None:
        call, group = candidate.call, candidate.group
        if result is NotImplemented:
            return  # Python goes on to the other operand's method
        if candidate.random_state not in (None, _random_state()):
            group.refusal = _NO_PROMISE
            raise Unrecordable(_NO_PROMISE)
        outputs = result if isinstance(result, (tuple, list)) else [result]
        if call.op != "Tensor.__setitem__" and not any(
            getattr(output, "requires_grad", False) for output in outputs
        ):
            # No gradient flowed through this tensor in the model, so none is asked of a backend.
            call = call.with_arrays(
                replace(array, constant=True) if array.differentiable else array for array in call.arrays
            )
        group.kept.setdefault(candidate.signature, []).append(self._add(call))

    def _leave_out(self, op: str, error: Exception, caller: FrameType) -> None:
        reason = str(error).partition("\n")[0][:200]
        if not isinstance(error, Unrecordable):
            reason = self.writer.failure or f"its arguments cannot be copied: {reason}"
        source = trace_sites.describe(trace_sites.site_of(caller, self.script), self.folder)["source"]
        self.writer.leave_out(op, reason, source)


def _is_composite(op: str, function: Any) -> bool:
    """Whether to record what a function written in Python calls, such as `nn.init.uniform_`, in its place."""
    composite = op in _COMPOSITES or (op not in op_names() and op not in (*_REASONS, *_CALLS_OF_BACKWARD))
    return composite and inspect.isfunction(function) and hasattr(overrides, "redispatch_function")


def _random_state() -> list[bytes]:
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]
    return [state.numpy().tobytes() for state in states]
