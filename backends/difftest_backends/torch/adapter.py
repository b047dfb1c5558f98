"""PyTorch, eager and through torch.compile."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
from collections.abc import Iterator
from importlib import metadata
from typing import Any, ClassVar

from difftest.adapter import Capture, Environment, Gradient, Unsupported, declare
from difftest_backends import cann
from difftest_backends.torch.devices import detect
from difftest_backends.torch.models import TorchModels
from difftest_backends.torch.scripts import TorchScripts
from difftest_backends.torch_like import TorchLike

_TENSOR = "tensor = lambda values, dtype: torch.tensor(values).to(getattr(torch, dtype))\n"
_TO_NUMPY = "to_numpy = lambda t: (t.float() if t.dtype == torch.bfloat16 else t).numpy(force=True)\n"
_ON_GPU = """\
torch.set_default_device("cuda")
torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
"""
# torch_npu runs an op on the CPU where the card lacks its kernel, unless this variable is set.
# On the card, torch_npu answers a cast to float64 with float32, so an input gets its dtype before it is moved.
_ON_ASCEND = """\
import os; os.environ["TORCH_NPU_FALLBACK_CPU_DISABLE"] = "1"
import torch_npu  # It adds the device "npu".
torch.set_default_device("npu")
torch.npu.matmul.allow_hf32 = torch.npu.conv.allow_hf32 = False
tensor = lambda values, dtype: torch.tensor(values, device="cpu").to(getattr(torch, dtype)).npu()
"""
_ON_DEVICE = {"cpu": _TENSOR, "gpu": _ON_GPU + _TENSOR, "ascend": _ON_ASCEND}
_DEVICE_TYPES = {"cuda": "gpu", "npu": "ascend"}
# A first gradient and a first compilation import these, which would cost each fork up to two seconds.
_FOR_GRADIENTS = ("torch.fx.experimental.symbolic_shapes",)
_FOR_COMPILING = (
    "torch._dynamo",
    "torch._dynamo.backends.common",
    "torch._inductor.pattern_matcher",
    "torch.distributed.tensor.experimental",
)
_LIMITATIONS = (
    *declare(
        "gradient",
        "autograd has no derivative for this",
        "derivative for .* is not implemented",
        "does not support automatic differentiation",
        "not differentiable with respect to",
        "does not require grad",
        "`inputs` argument to `grad",
        "Trying to use forward AD with",
        when=lambda refusal: refusal.gradient,
    ),
    *declare(
        "kernel",
        "the op has no kernel for this device or layout",
        "Could not run 'aten::",
        "CPU fallback is disabled",
    ),
    *declare("kernel", "the op has no rule for vmap", "Batching rule not implemented", "vmap: "),
    *declare(
        "dtype",
        "the op has no kernel for this dtype",
        r"not implemented for '\w+'",
        "(is|are) not (yet )?(supported|implemented) (for|on|with) .*(omplex|ool|[Ii]nte?g?|Half|Float|CPU)",
        "(does not|doesn't|do not) (yet )?support .*(omplex|ool|[Ii]ntegral|Half)",
        "Low precision dtypes not supported",
        "Unsupported dtype",
        "supports .* tensors, but got (Half|BFloat16)",
    ),
    *declare(
        "dtype",
        "Ascend's kernel does not take this dtype",
        cann.DTYPE_REFUSAL,
        when=lambda refusal: cann.refused_dtype(refusal.text) in refusal.dtypes,
    ),
    *declare("argument", "the call's state does not fit the layer", "in loading state_dict", ops="nn.*"),
    *declare(
        "mode",
        "Dynamo cannot trace it into one graph",
        "^Unsupported: ",
        "(Could not guard|Could not extract specialized integer) .*data-dependent",
        when=lambda refusal: refusal.compiled,
    ),
)


class Torch(TorchLike):
    requires: ClassVar[dict[str, str]] = {"torch": ">=2.6"}
    modes = ("eager", "graph", "pijit")
    checks = ("output", "grad", "backward", "capture", "vmap", "dynamic", "gradgrad", "jvp", "again")
    title = "PyTorch"
    scripts = TorchScripts()
    default = True
    role = "reference"
    spins = parses = False
    has_autocast = True
    cached_with = ("torch", "numpy")
    torch_module = "import torch"
    tracer = "difftest_backends.torch.trace"
    models = TorchModels()
    limitations = _LIMITATIONS
    fatal_messages = ("device-side assert", "CUDA error", "AclrtSynchronize", "The Inner error is reported")
    primitive_line = r"primitive: (\w+)"
    carriers = r"_to_copy|clone|copy_|detach|alias|lift_fresh|empty\w*|(new_)?(ones|zeros|full)(_like)?|expand|\w*view\w*"

    def environment(self, version: str | None) -> Environment:
        version = version or "2.13.0"
        requirements = (f"torch=={version}", "numpy", "expecttest")
        return Environment(
            f"torch-{version}",
            requirements,
            ("3.11", "3.12", "3.13", "3.10"),
            "up to 5 GB with CUDA",
            gigabytes=7,
        )

    def preamble(self, device: str, mode: str, check: str) -> str:
        return f"import torch\nfrom torch import Tensor\n{_ON_DEVICE[device]}{_TO_NUMPY}"

    def compile(self, function: str, mode: str, dynamic: bool | None = False) -> str:
        if mode != "eager":
            backend = "inductor" if self.settings.get("inductor") else "aot_eager"
            function = f"torch.compile({function}, backend={backend!r}, fullgraph={mode == 'graph'}, dynamic={dynamic})"
        if dtype := self.settings.get("autocast"):
            # The region is around the forward pass alone, as PyTorch's docs advise.
            function = f"torch.autocast(x0.device.type, torch.{dtype})({function})"
        return f"run = {function}"

    def grad(self, gradient: Gradient, mode: str) -> str:
        leaves = ", ".join([*(f"{name}.requires_grad_()" for name in gradient.wrt), *gradient.weights])
        return (
            f"{self.compile('f', mode)}\n"
            f"leaves = [{leaves}]\n"
            f"y = {'result = ' if gradient.with_output else ''}run({', '.join(gradient.inputs)})\n"
            f"pairs = [(out, w) for out, w in zip(y, [{', '.join(gradient.cotangents)}]) if out.requires_grad]\n"
            "grads = torch.autograd.grad([out for out, _ in pairs], leaves, [w for _, w in pairs], allow_unused=True)"
        )

    def gradgrad(self, gradient: Gradient) -> str:
        return (
            f"leaves = [{', '.join(f'{name}.requires_grad_()' for name in gradient.wrt)}]\n"
            "def gradients(outputs, cotangents):\n"
            "    total = sum((y * w).sum() for y, w in zip(outputs, cotangents) if y is not None)\n"
            "    return torch.autograd.grad(total, leaves, create_graph=True, allow_unused=True)\n"
            f"first = gradients(f({', '.join(gradient.inputs)}), [{', '.join(gradient.cotangents)}])\n"
            "is_constant = not any(g is not None and g.requires_grad for g in first)\n"
            f"grads = [0 * x for x in leaves] if is_constant else gradients(first, [{', '.join(gradient.tangents)}])"
        )

    def compiled_gradgrad(self, gradient: Gradient, mode: str) -> str:
        # A compiled function has no double backward, so both gradients are taken inside it.
        inputs, wrt = ", ".join(gradient.inputs), ", ".join(gradient.wrt)
        params = ", ".join([*gradient.inputs, *gradient.cotangents, *gradient.tangents])
        return (
            f"def differentiate({params}):\n"
            f"    def forward({wrt}):\n"
            f"        return f({inputs})\n"
            f"    def first({wrt}):\n"
            f"        return torch.func.vjp(forward, {wrt})[1](({', '.join(gradient.cotangents)},))\n"
            f"    return torch.func.vjp(first, {wrt})[1](({', '.join(gradient.tangents)},))\n"
            f"{self.compile('differentiate', mode)}\n"
            f"grads = run({params})"
        )

    def jvp(self, gradient: Gradient) -> str:
        pairs = zip(gradient.wrt, gradient.tangents)
        return (
            "from torch.autograd import forward_ad\n"
            "with forward_ad.dual_level():\n"
            + "".join(f"    {name} = forward_ad.make_dual({name}, {tangent})\n" for name, tangent in pairs)
            + f"    grads = [forward_ad.unpack_dual(y).tangent for y in f({', '.join(gradient.inputs)})]"
        )

    def again(self, mode: str) -> str:
        # Left to itself, Dynamo makes a number that changes an input of the graph, which is what users get.
        return self.compile("f", mode, dynamic=None)

    def batches_programs(self) -> bool:
        return bool(self.settings.get("inductor"))

    def storage(self) -> str:
        return "t.untyped_storage().data_ptr()"

    def vmap(self, inputs: list[str], in_axes: tuple[int | None, ...], out_axes: Any) -> str:
        return f"mapped = torch.vmap(f, {in_axes!r}, {out_axes!r})"

    def dynamic(self, inputs: list[tuple[tuple[int | None, ...] | None, str]], mode: str) -> str:
        if any(shape is None for shape, _ in inputs):
            raise Unsupported("torch.compile has no unknown rank", lacks="mode")
        # With duck shapes, sizes that happen to be equal in the first call are taken to be always equal.
        return (
            f"torch.fx.experimental._config.use_duck_shape = False\n{self.compile('f', mode, dynamic=True)}"
        )

    def count_graphs(self) -> str:
        return (
            "graphs = torch._dynamo.utils.counters['stats']['unique_graphs']\n"
            "breaks = max(graphs - 1, len(torch._dynamo.utils.counters['graph_break']) > 0)"
        )

    def count_compiles(self) -> str:
        return "compiles = torch._dynamo.utils.counters['stats']['unique_graphs']"

    def load(self) -> dict[str, str]:
        # Counting devices through CUDA itself would initialise it.
        os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
        import numpy
        import torch

        self._torch = torch
        versions = {"torch": str(torch.__version__), "numpy": numpy.__version__}
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions["torch_npu"] = metadata.version("torch_npu")
        return versions

    def preload(self, mode: str) -> None:
        for name in _FOR_GRADIENTS if mode == "eager" else _FOR_COMPILING:
            # These modules are private, and only save time, so a release may lack one.
            with contextlib.suppress(ImportError):
                importlib.import_module(name)

    @functools.cached_property
    def _detected(self) -> tuple[dict[str, int], dict[str, str]]:
        return detect(self._torch)

    def devices(self) -> dict[str, int]:
        return self._detected[0]

    def missing_devices(self) -> dict[str, str]:
        return self._detected[1]

    def configure(self, device: str, index: int, tuned: bool) -> None:
        if tuned:
            self.use_threads(1)
        if device == "gpu":
            self._torch.cuda.set_device(index)
        if device == "ascend":
            importlib.import_module("torch_npu").npu.set_device(index)

    def use_threads(self, count: int) -> None:
        self._torch.set_num_threads(count)

    def synchronize(self, device: str) -> None:
        if device != "cpu":
            getattr(self._torch, "cuda" if device == "gpu" else "npu").synchronize()

    def log_primitives(self) -> None:
        from difftest_backends.torch.primitive_log import PrimitiveLog

        PrimitiveLog().__enter__()

    @contextlib.contextmanager
    def tensor_sizes(self) -> Iterator[list[int]]:
        from difftest_backends.torch.primitive_log import SizeLog

        with SizeLog() as log:
            yield log.sizes

    def describe(self, value: Any) -> tuple[str, str] | None:
        if not isinstance(value, self._torch.Tensor):
            return None
        # Under a model's modes, each attribute costs a call in Python.
        layout, device = value.layout, value.device.type
        dtype = str(value.dtype if layout == self._torch.strided else layout).removeprefix("torch.")
        return dtype, _DEVICE_TYPES.get(device, device)

    def reset(self, mode: str) -> None:
        # Dynamo stops compiling after 8 recompiles, with only a warning.
        self._torch._dynamo.reset()
        self._torch._dynamo.utils.counters.clear()

    def capture(self, run: Any, mode: str) -> Capture | None:
        if not hasattr(run, "_torchdynamo_orig_callable"):
            return None
        counters = self._torch._dynamo.utils.counters
        # Dynamo's own break counts disagree with each other, so graphs are counted.
        graphs, reasons = counters["stats"]["unique_graphs"], list(counters["graph_break"])
        reason = str(reasons[0]).strip().splitlines()[0] if reasons else ""
        state = "compiled" if graphs else "not compiled"
        return Capture(state, graphs, max(graphs - 1, int(bool(reasons))), graphs, reason)

    def samples(self, source: str, name: str) -> list[dict[str, Any]]:
        from difftest_backends.torch import opinfo

        return opinfo.samples(name)
