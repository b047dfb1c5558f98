"""MindSpore's cells, for `difftest model`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from difftest.adapter import Members, ModelKit
from difftest_backends.ms import layers, settings

# The values are reshaped because MindSpore's 1-d convolutions keep their weights in four dimensions.
# After `set_data` on MindSpore 2.10, a compiled optimizer that has run before no longer updates the parameter.
_ASSIGN = """\
def assign(slot, values):
    given = ms.Tensor(values.reshape(slot.shape).copy(), slot.dtype)
    ms.ops.assign(slot, given) if isinstance(slot, ms.Parameter) else slot.assign_value(given)
"""
# An optimizer takes the gradients in an order of its own, once its parameters are in groups.
UPDATE = """\
def update(optimizer, parameters, grads):
    by_id = dict(zip(map(id, parameters), grads))
    optimizer{step}(tuple(by_id[id(each)] for each in optimizer.parameters))
"""


class CellModels(ModelKit):
    """What holds for every module that is a cell."""

    seed = "ms.set_seed({0}); ms.manual_seed({0})"
    assign = _ASSIGN

    def members(self, module: Any) -> Members:
        # A tuple of parameters is registered under each parameter's `name`, which is not a path.
        listed = vars(module).get("_params_list", {})
        in_tuples = {
            f"{name}.{index}": parameter
            for name, items in listed.items()
            for index, parameter in enumerate(items)
        }
        ids = set(map(id, in_tuples.values()))
        parameters = {
            name: parameter for name, parameter in module._params.items() if id(parameter) not in ids
        }
        return Members(module._cells, {**parameters, **in_tuples}, vars(module).get("_buffers", {}))

    def settings(self, holder: Any) -> dict[str, Any]:
        return settings.attributes(holder)


class MindSporeModels(CellModels):
    ported = True
    entry = "construct"
    set_training = "set_train"
    unkept = ("num_batches_tracked",)
    module_class = "ms.nn.Cell"
    parameter = "ms.Parameter({value}, name={name!r})"
    update = UPDATE.format(step="")
    backward_advice = (
        "loss.backward() has no counterpart. "
        "Take gradients with mindspore.value_and_grad(f, None, optimizer.parameters), and call optimizer(grads)"
    )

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
