"""mindtorch 0.4.0."""

from __future__ import annotations

import contextlib
import inspect
import re
from typing import Any, ClassVar

from difftest.adapter import Environment
from difftest_backends.mindtorch import bridge
from difftest_backends.mindtorch.models import MindTorchModels
from difftest_backends.mindtorch.scripts import MindTorchScripts
from difftest_backends.ms import layers
from difftest_backends.ms.runtime import NIGHTLY_ENVIRONMENT, OnMindSpore
from difftest_backends.torch_like import TorchLike

_IMPORTS = "import mindtorch.torch as torch; from mindtorch.torch import Tensor\n"
_CONVERSIONS = """\
tensor = lambda values, dtype: torch.tensor(values, dtype=getattr(torch, dtype))
to_numpy = lambda t: t.asnumpy().astype("float32") if "bfloat" in str(t.dtype).lower() else t.asnumpy()
"""
_BACKWARD = """\
import os
# Without these settings backward() raises, or leaves every .grad None.
os.environ["ENABLE_BACKWARD"] = "1"
ms._c_expression.jit_mode_pi_enable(); ms._c_expression.update_pijit_default_config(infer_only=False)
"""
_NET = """\
class Net(torch.nn.Module):
    def forward(self, *inputs):
        return {function}(*inputs)
run = Net()"""


class MindTorch(TorchLike, OnMindSpore):
    requires: ClassVar[dict[str, str]] = {"mindtorch": "==0.4.0", "mindspore-dev": "<2.6.0.dev0"}
    checks = (*OnMindSpore.checks, "backward")
    title = "mindtorch"
    scripts = MindTorchScripts()
    default = True
    models = MindTorchModels()
    native = "ms"
    torch_module = "import mindtorch.torch as torch"
    inlined = ("mindtorch",)
    net_source = _NET

    def environment(self, version: str | None) -> Environment | None:
        return NIGHTLY_ENVIRONMENT if version in (None, "0.4.0") else None

    def prelude(self) -> str:
        return "import mindspore as ms\n" + bridge.SOURCE

    def preamble(self, device: str, mode: str, check: str) -> str:
        backward = _BACKWARD if check == "backward" else ""
        return (
            "import mindspore as ms; "
            + _IMPORTS
            + self.context(device, mode, check)
            + _CONVERSIONS
            + backward
        )

    def placeholder(self, shape: tuple[int | None, ...] | None, dtype: str) -> str:
        return f"torch.cast_to_adapter_tensor({super().placeholder(shape, dtype)})"

    def prepare_layer(self, state: dict[str, str], training: bool, dtype: str) -> str:
        return "\n".join([*layers.copy_state(state, dtype), f"layer.train({training})"])

    def documentation(self, function: Any) -> str:
        """The docstring, after a sentence for each argument that the function's code marks as unsupported."""
        notes = []
        with contextlib.suppress(OSError, TypeError, ValueError):
            marked = re.findall(
                r"(?:unsupported_attr\(|warning\(.*don't support )(\w+)", inspect.getsource(function)
            )
            for name, parameter in inspect.signature(function).parameters.items():
                notes += [
                    f"The argument {name} is not supported, and is taken for {parameter.default!r}."
                ] * (name in marked)
        return "\n".join([*notes, super().documentation(function)])

    def load(self) -> dict[str, str]:
        versions = super().load()
        bridge.apply()
        import mindtorch

        return {"mindtorch": mindtorch.__version__, **versions}
