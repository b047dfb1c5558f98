"""mindtorch's modules, for `difftest model`."""

from __future__ import annotations

from difftest_backends.ms.models import UPDATE, CellModels

_AS_TORCH = """\
import sys
# The model's `import torch` is to give mindtorch.
for name in [name for name in sys.modules if f"{name}.".startswith("mindtorch.torch.")]:
    sys.modules[name.removeprefix("mindtorch.")] = sys.modules[name]
"""


class MindTorchModels(CellModels):
    packages = ("mindspore", "mindtorch")
    setup = _AS_TORCH
    unkept = ("num_batches_tracked",)  # its layers have this buffer, and never count
    module_class = "torch.nn.Module"
    parameter = "torch.nn.Parameter({value}, name={name!r})"
    update = UPDATE.format(step=".step")
    backward_advice = (
        "loss.backward() raises, and with ENABLE_BACKWARD=1 it leaves every .grad None, so nothing trains. "
        "Take gradients with mindspore.value_and_grad(f, None, optimizer.parameters), and call optimizer.step(grads)"
    )
