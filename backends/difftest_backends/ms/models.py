"""MindSpore's cells, for `difftest model`."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from difftest.adapter import Members, ModelKit
from difftest_backends.ms import layers, settings
from difftest_backends.ms.dropout import DROPOUT

# The values are reshaped because MindSpore's 1-d convolutions keep their weights in four dimensions.
# After `set_data` on MindSpore 2.10, a compiled optimizer that has run before no longer updates the parameter.
# But `Assign` has no CPU kernel for bfloat16.
_ASSIGN = """\
def assign(slot, values):
    given = ms.Tensor(values.reshape(slot.shape).copy(), slot.dtype)
    if not isinstance(slot, ms.Parameter):
        slot.assign_value(given)
    elif slot.dtype == ms.bfloat16 and ms.get_context("device_target") == "CPU":
        slot.set_data(given)
    else:
        ms.ops.assign(slot, given)
"""
# An optimizer takes the gradients in an order of its own, once its parameters are in groups.
UPDATE = """\
def update(optimizer, parameters, grads):
    by_id = dict(zip(map(id, parameters), grads))
    optimizer{step}(tuple(by_id[id(parameter)] for parameter in optimizer.parameters))
"""
_SCALE_RATE = """\
def scale_rate(optimizer, factor):
    groups = getattr(optimizer, "param_groups", None) or []
    rates = [group["lr"] for group in groups] or optimizer.learning_rate
    rates = rates if isinstance(rates, (tuple, list)) else [rates]
    for rate in {id(rate): rate for rate in rates}.values():
        if isinstance(rate, ms.Parameter):
            ms.ops.assign(rate, rate * factor)
    for group in groups:
        if not isinstance(group["lr"], ms.Parameter):
            group["lr"] = group["lr"] * factor
"""
# MindSpore's gradients are values, which the user's function takes and returns.
_CLIP = """\
def clipped(clip_gradients, parameters, grads):
    given = clip_gradients(tuple(grads))
    if given is not None and (not isinstance(given, (tuple, list)) or len(given) != len(grads)):
        raise TypeError("clip_gradients(gradients) must return one tensor for each gradient")
    return grads if given is None else given
"""
# The run chooses the device and the mode, so the file's own choice is only noted. In eager mode, `ms.jit` gets the
# lenient syntax that users have by default.
_KEEP_CONTEXT = """\
# The model's file is not to choose another device or mode.
selected_modes = []
def set_context(mode=None, device_target=None, device_id=None, original=ms.set_context, **others):
    selected_modes.extend(["graph"] * (mode == ms.GRAPH_MODE))
    original(**others)
def set_device(*args, **kwargs):
    pass
ms.set_context = ms.context.set_context = set_context
ms.set_device = set_device
if ms.get_context("mode") == ms.PYNATIVE_MODE:
    ms.set_context(jit_syntax_level=ms.LAX)
"""


class CellModels(ModelKit):
    """What holds for every module that is a cell."""

    seed = "ms.set_seed({0}); ms.manual_seed({0})"
    assign = _ASSIGN
    plain_assign = "{slot}.set_data(ms.Tensor({values}, {slot}.dtype))"
    scale_rate = _SCALE_RATE
    dropout = DROPOUT

    def members(self, module: Any) -> Members:
        from mindspore import Parameter

        # A tuple of parameters is registered under each parameter's `name`, so each gets a path as a second name.
        listed = {
            name: items
            for name, items in {**vars(module), **vars(module).get("_params_list", {})}.items()
            if isinstance(items, (tuple, list))
            and items
            and all(isinstance(item, Parameter) for item in items)
        }
        in_tuples = {
            f"{name}.{index}": parameter
            for name, items in listed.items()
            for index, parameter in enumerate(items)
        }
        return Members(module._cells, {**module._params, **in_tuples}, vars(module).get("_buffers", {}))

    def settings(self, holder: Any) -> dict[str, Any]:
        return settings.attributes(holder)

    def backward_entry(self, module: Any) -> str:
        entry = "_call_custom_bprop"
        return entry if hasattr(module, "bprop") and hasattr(module, entry) else ""

    @contextlib.contextmanager
    def as_plain_python(self, modules: Sequence[Any]) -> Iterator[None]:
        from unittest.mock import patch

        recompute = sys.modules["mindspore.common.recompute"]
        with contextlib.ExitStack() as stack:
            stack.enter_context(patch.dict(os.environ, MS_JIT="0"))
            stack.enter_context(patch.object(recompute._RecomputeCell, "__call__", _calling_its_block))
            stack.enter_context(
                patch.object(recompute, "recompute_without_reentrant", _without_recomputing, create=True)
            )
            # A cell keeps its `construct` from the time when it was told to recompute, which no hook would replace.
            # That is kept in a child cell or in a function, and an attribute of the same name hides either.
            for module in modules:
                if getattr(module, "_recompute_cell", None) is not None:
                    attributes = vars(module)
                    if "_recompute_cell" in attributes:
                        stack.callback(attributes.update, _recompute_cell=attributes["_recompute_cell"])
                    else:
                        stack.callback(attributes.pop, "_recompute_cell")
                    attributes["_recompute_cell"] = None
            yield

    def forget_optimizer(self, parameters: Sequence[Any]) -> None:
        # A parameter lists its clones, and an optimizer's state is made of those.
        for parameter in parameters:
            getattr(parameter.param_info, "cloned_obj", []).clear()

    def widen(self, model: Any, dtype: str) -> None:
        import mindspore as ms

        children, parameters, buffers = self.members(model)
        for tensor in {**parameters, **buffers}.values():
            if isinstance(tensor, ms.Parameter) and tensor.dtype in (ms.float16, ms.bfloat16, ms.float32):
                tensor.set_dtype(getattr(ms, dtype))
        for child in children.values():
            if child is not None:
                self.widen(child, dtype)


class MindSporeModels(CellModels):
    overrides = _KEEP_CONTEXT
    wrappers: ClassVar[Mapping[str, str]] = dict.fromkeys(("_OutputTo16", "_OutputTo32"), "_backbone")
    ported = True
    stand_ins = "difftest_backends.ms.stand_ins"
    packages = ("mindspore",)
    entry = "construct"
    set_training = "set_train"
    unkept = ("num_batches_tracked",)
    module_class = "ms.nn.Cell"
    parameter = "ms.Parameter({value}, name={name!r})"
    update = UPDATE.format(step="")
    clip = _CLIP
    checkpoints = (".ckpt", ".safetensors")
    backward_advice = (
        "loss.backward() has no counterpart. "
        "Take gradients with mindspore.value_and_grad(f, None, optimizer.parameters), and call optimizer(grads)"
    )

    def mixed_dtype(self, model: Any) -> str:
        if getattr(model, "_amp_level", "") in ("", "O0", None):
            return ""
        has_bfloat16 = any(getattr(cell, "bf16", False) for _, cell in model.cells_and_names())
        return "bfloat16" if has_bfloat16 else "float16"

    def module_names(self, name: str) -> Sequence[str]:
        return list(dict.fromkeys([name, layers.PART_NAMES.get(name, name)]))

    def tensor_names(self, name: str) -> Sequence[str]:
        in_norm = layers.NORM_NAMES.get(name, name)
        weights = layers.WEIGHT_NAMES.values() if name == "weight" else ()
        return list(dict.fromkeys([name, in_norm, f"bn2d.{in_norm}", *weights]))

    def settings(self, holder: Any) -> dict[str, Any]:
        return settings.as_in_pytorch(holder)

    def remarks(self, module: Any) -> dict[str, str]:
        return settings.remarks(module)

    def checkpoint_name(self, tensor: Any) -> str:
        import mindspore as ms

        return str(tensor.name) if isinstance(tensor, ms.Parameter) else ""

    def save_checkpoint(self, model: Any, path: str) -> None:
        import mindspore as ms

        ms.save_checkpoint(model, path, format=path.rpartition(".")[2])

    def load_checkpoint(self, model: Any, path: str) -> Sequence[str]:
        import mindspore as ms

        stored = ms.load_checkpoint(path, format=path.rpartition(".")[2])
        missing, unused = ms.load_param_into_net(model, stored, strict_load=True)
        return [*missing, *unused]


def _without_recomputing(
    block: Any, _outputs: Any, _stop: Any, _context: Any, *args: Any, **kwargs: Any
) -> Any:
    return block(*args, **kwargs)


def _calling_its_block(cell: Any, *args: Any, **kwargs: Any) -> Any:
    return cell.net(*args, **kwargs)
