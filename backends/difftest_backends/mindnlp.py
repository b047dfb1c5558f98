"""The PyTorch API that MindNLP 0.5 ships. It imports as `mindtorch`, and is a rewrite of mindtorch 0.4."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Any, ClassVar

from difftest.adapter import Environment, Limitation, Refusal, declare
from difftest_backends.ms.runtime import OnMindSpore
from difftest_backends.ms.scripts import MindSporeScripts
from difftest_backends.torch.models import TorchLikeModels
from difftest_backends.torch.scripts import TorchScripts
from difftest_backends.torch_like import TENSOR, TorchLike

_IMPORTS = "import mindspore as ms, mindtorch as torch; from mindtorch import Tensor\n"
# A gradient has no device, which MindNLP's own methods ask for, so a tensor is read through MindSpore's.
_CONVERSIONS = """\
tensor = lambda values, dtype: torch.tensor(values, dtype=getattr(torch, dtype))
to_numpy = lambda t: (ms.ops.cast(t, ms.float32) if t.dtype == ms.bfloat16 else t).asnumpy()
"""
_ASSIGN = (
    "def assign(slot, values): slot.assign_value(ms.Tensor(values.reshape(slot.shape).copy(), slot.dtype))\n"
)
# MindNLP imports on no later MindSpore.
_REQUIREMENTS = ("mindspore==2.7.0", "numpy==1.26.4", "ml_dtypes==0.5.1", "tqdm", "typing_extensions")
# MindNLP requires these, and PyTorch would bring Jinja. The versions are those of MindNLP's day.
_LIBRARIES = (
    *("transformers==4.57.1", "diffusers==0.35.2", "datasets==4.3.0", "evaluate==0.4.6"),
    *("addict", "ftfy", "jinja2", "pyctcdecode", "pytest", "sentencepiece"),
    "pyarrow==21.0.0",  # The newest fails to import beside NumPy 1, and its requirements do not say so.
)
_REQUIRING_PYTORCH = ("accelerate==1.11.0", "peft==0.17.1")  # as MindNLP does, through these
# MindNLP's users import it before all else, and it patches Transformers. The import also sends downloads to a mirror
# of MindNLP's choice. None is needed, since PyTorch has run first, and has left the model's files in the cache.
_AS_ITS_USERS = """\
import importlib.util, os; os.environ.setdefault("HF_HUB_OFFLINE", "1")
if importlib.util.find_spec("transformers"): import mindnlp
"""
# Only the kernels are replaced. The functions above them must run, since some are missing or have other defaults.
# The real kernel runs too, since it refuses some inputs.
_DROPOUT = """\
def masking(kernel, shared_axes):
    def masked(input, p, *seeds):
        kernel(input, p, *seeds)[1].asnumpy()
        dropout["used"].append((p, shared_axes > 0))
        factors = torch.tensor(dropout_factors(input.shape, p, shared_axes)).to(input.dtype)
        return input * factors, factors != 0
    return masked
from mindtorch._apis import cpu as kernels
kernels.dropout, kernels.dropout2d = masking(kernels.dropout, 0), masking(kernels.dropout2d, 2)
"""
_LIMITATIONS = (
    *declare("kernel", "MindNLP has no function for this device", r"No implementation for function: \w+ on"),
    *declare("argument", "the call's state does not fit the layer", "in loading state_dict", ops="nn.*"),
)


class MindNLPModels(TorchLikeModels):
    packages = ("mindspore", "mindtorch")  # Its `torch` is a proxy, whose code lies in these.
    setup = _AS_ITS_USERS
    overrides = ""
    dropout = _DROPOUT
    assign = _ASSIGN
    plain_assign = "{slot}.assign_value(ms.Tensor({values}, {slot}.dtype))"
    seed = "torch.manual_seed({0}); ms.set_seed({0})"
    backward_advice = (
        "loss.backward() returns at once and leaves every .grad None, so nothing trains. "
        "Call torch.autograd.value_and_grad(f, list(model.parameters())) in its place, which fills .grad"
    )


class MindNLPScripts(MindSporeScripts):
    tensor = TENSOR
    widened = "ms.ops.cast({}, ms.float32)"
    select_mode = mode_import = ""  # It has only one mode.

    def prepare_layer(
        self, constructor: str, state: Mapping[str, str], training: bool, dtype: str
    ) -> str | None:
        # Its layers load their state as PyTorch's do, so the adapter's lines serve. A new layer is in train mode.
        return None if state or not training else ""

    def step(self, parameters: Sequence[str], gradients: Sequence[str]) -> str:
        return TorchScripts().step(parameters, gradients)


class MindNLP(TorchLike, OnMindSpore):
    requires: ClassVar[dict[str, str]] = {"mindnlp": ">=0.5,<0.6", "mindspore": ">=2.5,<=2.7.0"}
    # MindNLP's `torch.compile` and `Tensor.backward` do nothing, and MindSpore's compilers do not take its dispatcher.
    modes = ("eager",)
    checks = ("output", "grad", "vmap", "gradgrad")
    title = "MindNLP"
    scripts = MindNLPScripts()
    models = MindNLPModels()
    native = "ms"
    torch_module = "import mindtorch as torch"
    weight_tuple = "tuple"  # Its parameters are not of MindSpore's class.
    limitations = _LIMITATIONS
    shared_files = OnMindSpore.shared_files + (
        r"|/(dispatcher|executor|modules/module)\.py|/_op_prim/|/_tensor\.py:(device|__\w+__)"
        r"|/array\.py:(_do_|_process_|tensor_getitem)"
    )

    def limitation(self, refusal: Refusal) -> Limitation | None:
        """A function hands its call on to others of the same name. If one of those refuses it, that is a bug."""
        found = super().limitation(refusal)
        is_inner = refusal.site and refusal.text.startswith("TypeError")
        return None if found and found.lacks == "argument" and is_inner else found

    def environment(self, version: str | None) -> Environment:
        version = version or "0.5.1"
        size, bare = "about 1 GB, and 3 GB on disk", (f"mindnlp=={version}", *_REQUIRING_PYTORCH)
        return Environment(f"mindnlp-{version}", _REQUIREMENTS + _LIBRARIES, ("3.11", "3.10"), size, bare)

    def preamble(self, device: str, mode: str, check: str) -> str:
        return _IMPORTS + self.context(device, mode, check) + _CONVERSIONS

    def seed(self) -> str:
        return f"{TorchLike.seed(self)}; {OnMindSpore.seed(self)}"

    def vmap(self, inputs: list[str], in_axes: tuple[int | None, ...], out_axes: Any) -> str:
        return f"mapped = torch.vmap(f, {in_axes!r}, {out_axes!r})"

    def load(self) -> dict[str, str]:
        # With the first of these variables MindNLP would compute in NumPy, and with the second on another device.
        for name in ("CPU_USE_NUMPY", "DEVICE_TARGET"):
            os.environ.pop(name, None)
        kernels = super().load()
        if self.settings.get("models"):
            # The import takes ten seconds, which each worker is spared. Ops are tested without it.
            exec(_AS_ITS_USERS, {})
        libraries = ["mindnlp", *{"transformers"} & sys.modules.keys()]
        import mindtorch
        import torch

        # A user's model says `import torch`. If that gave the real one, PyTorch would be compared with itself.
        if not torch.Tensor is mindtorch.Tensor is self._ms.Tensor:
            raise ImportError(f"`torch` is not MindNLP's proxy for MindSpore here, but {torch!r}")
        return {name: metadata.version(name) for name in libraries} | kernels

    def devices(self) -> dict[str, int]:
        """MindNLP chooses its kernels for one device when it is imported, so a worker cannot take another."""
        return {"cpu": 1}

    def missing_devices(self) -> dict[str, str]:
        return dict.fromkeys(("gpu", "ascend"), "difftest runs MindNLP only on the CPU")

    def documented_devices(self, function: Any) -> list[str]:
        """MindNLP's docstrings are MindSpore's or PyTorch's, and promise nothing of its own kernels."""
        return []
