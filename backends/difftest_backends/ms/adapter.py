"""`mindspore.ops` and the primitives."""

from __future__ import annotations

import inspect
import linecache
import re
from collections.abc import Sequence
from typing import Any, ClassVar

from difftest.adapter import Environment, ModelKit
from difftest.plugins import synonyms
from difftest_backends.ms import layers
from difftest_backends.ms.models import MindSporeModels
from difftest_backends.ms.runtime import FIRST_VIEW, NIGHTLY, NIGHTLY_ENVIRONMENT, OnMindSpore
from difftest_backends.ms.scripts import ms_dtype

# MindSpore 2.10 cannot hand bfloat16 to NumPy 2, so it goes through float32.
_CONVERSIONS = """\
tensor = lambda values, dtype: Tensor(values, getattr(ms, dtype.replace("bool", "bool_")))
to_numpy = lambda t: (t.float() if t.dtype == ms.bfloat16 else t).asnumpy()
"""
# The names that MindSpore may have for a keyword of PyTorch's.
_RENAMED = {
    "dim": ("axis", "dims", "axes"),
    "dims": ("axis", "axes"),
    "keepdim": ("keepdims", "keep_dims"),
    "input": ("x", "input_x"),
    "other": ("y",),
    "size": ("shape",),
    "eps": ("epsilon",),
}


class MindSpore(OnMindSpore):
    requires: ClassVar[dict[str, str]] = {"mindspore": ">=2.5"}
    default = True
    models: ClassVar[ModelKit | None] = MindSporeModels()
    imports = "from mindspore import Tensor, nn, ops\n"

    def environment(self, version: str | None) -> Environment:
        version = version or "2.10.0"
        if version in (NIGHTLY, "2.5"):
            return NIGHTLY_ENVIRONMENT
        requirements = (f"mindspore{'-dev' if '.dev' in version else ''}=={version}", "setuptools")
        # 2.7.2 is the first release with a wheel for Python 3.12, and none has one for 3.13.
        release = tuple(map(int, re.findall(r"\d+", version)[:3]))
        pythons = ("3.11", "3.10", *(["3.12"] if release >= (2, 7, 2) else []))
        return Environment(f"ms-{version}", requirements, pythons, "about 1 GB, and 3 GB on disk")

    def preamble(self, device: str, mode: str, check: str) -> str:
        numpy_2 = not self.settings.get("versions", {}).get("numpy", "").startswith("1.")
        setup = self.context(device, mode, check) + (FIRST_VIEW if numpy_2 else "")
        return "import mindspore as ms, mindspore.scipy\n" + self.imports + setup + _CONVERSIONS

    def preload(self, mode: str) -> None:
        import mindspore.scipy

        super().preload(mode)
        # The tracebacks of a process's first view quote these large files.
        for function in (mindspore.Tensor.swapaxes, mindspore.ops.swapaxes, mindspore.ops.Transpose.__call__):
            linecache.getlines(function.__code__.co_filename)

    def names(self, op: str) -> Sequence[str]:
        if op.startswith("Tensor."):
            return [op]
        namespace, _, name = op.rpartition(".")
        if namespace == "nn":
            return [f"nn.{layers.SAME_LAYERS[name]}"] if name in layers.SAME_LAYERS else []
        # Elsewhere a shared name often means something else: `ops.inv` is the reciprocal.
        if namespace not in ("", "nn.functional", "fft", "special"):
            return []
        return [f"ops.{alias.rpartition('.')[2]}" for alias in (op, *synonyms(op))]

    def dtype_source(self, dtype: str) -> str:
        return ms_dtype(dtype)

    def layer_attribute(self, constructor: str, name: str) -> str:
        return f"layer.{layers.attribute(constructor, name)}"

    def layer_input(self, constructor: str, name: str, dtype: str) -> str:
        # This layer takes classes as int32 only, and PyTorch's as int64 only.
        return f"{name}.int()" if dtype == "int64" and constructor.startswith("nn.CrossEntropyLoss") else name

    def prepare_layer(self, state: dict[str, str], training: bool, dtype: str) -> str:
        return "\n".join([*layers.copy_state(state, dtype), f"layer.set_train({training})"])

    def keywords(self, function: Any, kwargs: dict[str, str]) -> dict[str, str]:
        if not kwargs.keys() & _RENAMED:
            return kwargs
        try:
            accepted = inspect.signature(function).parameters
        except (TypeError, ValueError):
            return kwargs
        return {
            next((name for name in (given, *_RENAMED.get(given, ())) if name in accepted), given): value
            for given, value in kwargs.items()
        }
