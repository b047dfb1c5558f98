"""What every backend on MindSpore shares: its context, its compilers and its errors."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import inspect
import os
import re
import sys
from collections.abc import Sequence
from typing import Any, ClassVar

from difftest.adapter import Adapter, Capture, Environment, Gradient, Mode, ScriptKit
from difftest_backends.ms import pijit
from difftest_backends.ms.devices import DEVICE_TARGETS, detect
from difftest_backends.ms.limitations import LIMITATIONS
from difftest_backends.ms.scripts import MindSporeScripts, ms_dtype

NIGHTLY = "2.5.0.dev20250119"
# mindtorch 0.4.0 imports on no stable MindSpore. This nightly's PI-JIT captures on Python 3.10, not 3.11.
NIGHTLY_ENVIRONMENT = Environment(
    "mindtorch",
    (f"mindspore-dev=={NIGHTLY}", "mindtorch==0.4.0", "numpy<2"),
    ("3.10", "3.11"),
    "about 1 GB, and 3 GB on disk",
    unavailable=(
        f"mindtorch 0.4.0 runs only on the nightly mindspore-dev {NIGHTLY}, which its makers may have withdrawn. "
        "If you have its wheel, name the folder in PIP_FIND_LINKS. If an interpreter has both, name it with "
        "--python mindtorch=PATH. Or test mindtorch's successor, with --backends mindnlp,torch, "
        "or leave it out, with --backends ms,torch"
    ),
)
_ON_CPU = "ms.set_context(device_target='CPU')\n"
_GRAPH_MODE, _PYNATIVE_MODE = (f"ms.set_context(mode=ms.{name}_MODE)\n" for name in ("GRAPH", "PYNATIVE"))
_LAX = "ms.set_context(jit_syntax_level=ms.LAX)\n"
_STRICT = "ms.set_context(jit_syntax_level=ms.STRICT)  # nothing falls back to Python\n"
_SYNCHRONOUS = "ms.set_context(pynative_synchronize=True)  # each kernel ends before the next line runs\n"
# This holds for MindSpore 2.10, which also prints two tracebacks.
FIRST_VIEW = """\
import contextlib, io
# Unrelated: beside NumPy 2, the first view in a process may raise. This absorbs it.
with contextlib.suppress(SystemError), contextlib.redirect_stderr(io.StringIO()):
    ms.Tensor([[1.0, 2.0], [3.0, 4.0]]).swapaxes(0, 1)
"""
# Where the device lacks a kernel, MindSpore would run the op on the CPU, and nothing in its result would tell.
_NO_BACKOFF = 'import os; os.environ["MS_DISABLE_KERNEL_BACKOFF"] = "1"\n'
# HF32 keeps 11 bits of a float32's significand, and Ascend's convolutions use it by default.
_NO_HF32 = """\
ms.device_context.ascend.op_precision.conv_allow_hf32(False)
ms.device_context.ascend.op_precision.matmul_allow_hf32(False)
"""
# This banner opens many unrelated errors, which would all look alike by their first line.
_BANNER = re.compile(
    r"-+\n- Framework (Unexpected Exception Raised|Error Message).*\n-+\n(This exception is caused by.*)?"
)
_NET = """\
class Net(ms.nn.Cell):
    def construct(self, *inputs):
        return {function}(*inputs)
run = Net()"""


class OnMindSpore(Adapter):
    modes: ClassVar[tuple[Mode, ...]] = ("eager", "graph", "lax", "pijit")
    checks: ClassVar[tuple[str, ...]] = (
        "output",
        "grad",
        "capture",
        "vmap",
        "dynamic",
        "gradgrad",
        "jvp",
        "again",
    )
    lenient_modes: ClassVar[dict[str, str]] = {"graph": "lax"}
    limitations = LIMITATIONS
    strict_messages = ("In JIT strict mode", "JIT_SYNTAX_LEVEL", "jit_syntax_level")
    # Under LAX, an output that went through NumPy is taken for float64, whatever it is.
    untyped_messages = (r"Type Join Failed: dtype1 = \w+, dtype2 = Float64",)
    fatal_messages = (
        "cudaError",
        "CUDA error",
        "Sync stream (error|failed)",
        "SyncStream failed for op",
        "Sync run failed",
        "aicore exception",
        "synchronous stream still failed",
    )
    inlined: ClassVar[tuple[str, ...]] = ()  # further packages whose calls PI-JIT is to capture
    # In graph mode a bare function would not be compiled, so `run` is a module that calls it.
    net_source = _NET
    weight_tuple = "ms.ParameterTuple"
    title = "MindSpore"
    scripts: ClassVar[ScriptKit] = MindSporeScripts()
    # `SubExt` is `Sub` with PyTorch's arguments, and which of the two an op uses changes with the release.
    primitive_line = r"(?:\] RunOp name:? |\] (?=\w+ call start))([A-Z]\w*?)(?:Ext)?\b"
    carriers = (
        r"Cast|Contiguous|Identity|Clone|Copy\w*|InplaceCopy|Assign|Load|(Ones|Zeros)(Like)?|Fill\w*"
        r"|Reshape|Transpose|ExpandDims|Squeeze|BroadcastTo|(Tensor)?Shape|Rank|Size|DType|StopGradient|\w+To(Tensor|Scalar|Tuple)"
        r"|Is\w+UnKnown|IsInstance|Diagonal|(Strided)?Slice"
    )
    shared_files = (
        r"_checkparam|primitive\.py|auto_generate|manually_defined|_stub_tensor|_utils|/api\.py|composite/base"
        r"|/(numpy|scipy)/"
    )

    @property
    def is_nightly(self) -> bool:
        return bool(self.settings.get("versions", {}).get("mindspore", "").startswith("2.5"))

    def context(self, device: str, mode: str, check: str) -> str:
        lines = f"ms.set_context(device_target={DEVICE_TARGETS[device]!r})\n"
        lines += _GRAPH_MODE if mode in ("graph", "lax") else _PYNATIVE_MODE
        lines += _LAX if mode in ("lax", "pijit") else _STRICT
        # Synchronous execution is faster. It also changes which errors MindSpore raises, so a script may need it too.
        # It stays off under PI-JIT, which with it aborts on calls that otherwise work. `backward` uses PI-JIT too.
        if self.settings.get("tuned") and mode != "pijit" and check != "backward":
            lines += _SYNCHRONOUS
        if device != "cpu":
            lines = _NO_BACKOFF + lines
        if device == "ascend":
            lines += _NO_HF32
        if device == "gpu":
            lines += "ms.set_context(gpu_config={'matmul_allow_tf32': False, 'conv_allow_tf32': False})\n"
        return lines

    def optional_settings(self, device: str, mode: str, check: str) -> Sequence[str]:
        preamble = self.preamble(device, mode, check)
        defaults = (FIRST_VIEW, _SYNCHRONOUS, _STRICT, _LAX, _ON_CPU, _PYNATIVE_MODE)
        return [setting for setting in defaults if setting in preamble]

    def seed(self) -> str:
        # The primitives, mint and mindtorch's NumPy-backed ops each have a generator of their own.
        return "ms.set_seed(7); ms.manual_seed(7); np.random.seed(7)"

    def compile(self, function: str, mode: str) -> str:
        if mode == "pijit":
            # Without these names PI-JIT breaks the graph at the first call into another module.
            config = {"allowed_inline_modules": ["mindspore", *self.inlined]}
            # MindSpore 2.10 takes the names of the user's modules only through its default configuration.
            own = self.settings.get("own_modules")
            allowing = (
                f"ms._c_expression.update_pijit_default_config(allowed_inline_modules={own!r})\n" * bool(own)
            )
            keyword = "mode='PIJit'" if self.is_nightly else "capture_mode='bytecode'"
            return f"{allowing}run = ms.jit({function}, {keyword}, jit_config={config!r})"
        return f"run = {function}" if mode == "eager" else self.net_source.format(function=function)

    def batch_inputs(self, check: str, mode: str) -> float:
        # PI-JIT always breaks its graph at `vmap`. It also fails on a gradient that is called with over 30
        # arguments, for which Python emits other bytecode, and the cotangents are one of them.
        limits = {"vmap": 0, "grad": 29} if mode == "pijit" else {}
        return limits.get(check, super().batch_inputs(check, mode))

    def grad(self, gradient: Gradient, mode: str) -> str:
        inputs, cotangents = ", ".join(gradient.inputs), ", ".join(gradient.cotangents)
        picks = [
            f"g{'[0]' if gradient.weights else ''}[{gradient.inputs.index(name)}]" for name in gradient.wrt
        ]
        picks += [f"g[1][{index}]" for index in range(len(gradient.weights))]
        by_list, weights = (", get_by_list=True", ", weights") if gradient.weights else ("", "")
        returned = f"({', '.join(picks)},)"
        # A tuple argument would be a constant in graph mode, so the tuple is built inside. But PI-JIT on
        # the 2.5 nightly takes one that is built inside for zeros, whatever the op.
        packed = f"({cotangents},)"
        params, sens, passed = ("w", "w", packed) if mode == "pijit" else (cotangents, packed, cotangents)
        lines = [
            # The operation is built outside the function, because PI-JIT would break the graph at it.
            f"gradient = ms.ops.GradOperation(get_all=True, sens_param=True{by_list})",
            *(
                [f"weights = {self.weight_tuple}([{', '.join(gradient.weights)}])"]
                if gradient.weights
                else []
            ),
            f"def differentiate({inputs}, {params}):",
            f"    g = gradient(f{weights})({inputs}, {sens})",
            f"    return {f'f({inputs}), ' if gradient.with_output else ''}{returned}",
            self.compile("differentiate", mode),
            f"{'result, ' if gradient.with_output else ''}grads = run({inputs}, {passed})",
        ]
        return "\n".join(lines)

    def gradgrad(self, gradient: Gradient) -> str:
        inputs = ", ".join(gradient.inputs)
        picks = "".join(f"g[{gradient.inputs.index(name)}], " for name in gradient.wrt)
        return (
            "gradient = lambda function: ms.ops.GradOperation(get_all=True, sens_param=True)(function)\n"
            f"def first({inputs}):\n"
            f"    g = gradient(f)({inputs}, ({', '.join(gradient.cotangents)},))\n"
            f"    return {picks}\n"
            f"g = gradient(first)({inputs}, ({', '.join(gradient.tangents)},))\n"
            f"grads = {picks}"
        )

    def compiled_gradgrad(self, gradient: Gradient, mode: str) -> str:
        inputs, cotangents = ", ".join(gradient.inputs), ", ".join(gradient.cotangents)
        picks = "".join(f"g[{gradient.inputs.index(name)}], " for name in gradient.wrt)
        packed = f"({cotangents},)", f"({', '.join(gradient.tangents)},)"
        # As in `grad`, the tuples are arguments only under PI-JIT.
        spread = ", ".join([*gradient.cotangents, *gradient.tangents])
        params, passed = ("w, t", ", ".join(packed)) if mode == "pijit" else (spread, spread)
        own, (first_sens, second_sens) = ("w", ("w", "t")) if mode == "pijit" else (cotangents, packed)
        return (
            "gradient = ms.ops.GradOperation(get_all=True, sens_param=True)\n"
            f"def first({inputs}, {own}):\n"
            f"    g = gradient(f)({inputs}, {first_sens})\n"
            f"    return {picks}\n"
            f"def differentiate({inputs}, {params}):\n"
            f"    g = gradient(first)({inputs}, {own}, {second_sens})\n"
            f"    return {picks}\n"
            f"{self.compile('differentiate', mode)}\n"
            f"grads = run({inputs}, {passed})"
        )

    def jvp(self, gradient: Gradient) -> str:
        inputs = ", ".join(gradient.inputs)
        given = dict(zip(gradient.wrt, gradient.tangents))
        # `ms.jvp` wants a tangent for every input, an index's too.
        tangents = ", ".join(given.get(name, f"ms.ops.zeros_like({name})") for name in gradient.inputs)
        # One input and its tangent must be given bare, and not in a tuple.
        # It compiles its function even in eager mode, where LAX syntax is what users have.
        return f"ms.set_context(jit_syntax_level=ms.LAX)\ngrads = ms.jvp(f, ({inputs}), ({tangents}))[1]"

    def storage(self) -> str:
        # Up to 2.7.0 a tensor on the CPU has no storage object, and `_data_ptr` is the same for its views.
        is_old = self.settings.get("versions", {}).get("mindspore", "").startswith(("2.5", "2.6", "2.7.0"))
        return "t._data_ptr()" if is_old else "t.untyped_storage().data_ptr()"

    def vmap(self, inputs: list[str], in_axes: tuple[int | None, ...], out_axes: Any) -> str:
        names = ", ".join(inputs)
        return f"def mapped({names}):\n    return ms.vmap(f, {in_axes!r}, {out_axes!r})({names})"

    def placeholder(self, shape: tuple[int | None, ...] | None, dtype: str) -> str:
        if shape is not None and None not in shape:
            return f"tensor(np.zeros({shape}, 'float32'), {dtype!r})"
        return f"ms.Tensor(shape={None if shape is None else list(shape)}, dtype={ms_dtype(dtype)})"

    def dynamic(self, inputs: list[tuple[tuple[int | None, ...] | None, str]], mode: str) -> str:
        placeholders = ", ".join(self.placeholder(shape, dtype) for shape, dtype in inputs)
        return f"{self.compile('f', mode)}\nrun.set_inputs({placeholders})"

    def count_graphs(self) -> str:
        return (
            "record = ms._c_expression.get_code_extra(run.__wrapped__)\n"
            "breaks = record['break_count_']\n"
            "graphs = breaks + bool(record.get('code', {}).get('phase_'))"
        )

    def count_compiles(self) -> str:
        return "compiles = len(run.compile_cache)"

    def load(self) -> dict[str, str]:
        # The compiler's cache has returned an earlier process's results for other ops.
        for name in ("MS_COMPILER_CACHE_ENABLE", "MS_DEV_JIT_SYNTAX_LEVEL", "ENABLE_BACKWARD"):
            os.environ.pop(name, None)
        os.environ.setdefault("GLOG_v", "3")
        import mindspore
        import numpy

        self._ms = mindspore
        return {"mindspore": mindspore.__version__, "numpy": numpy.__version__}

    def preload(self, mode: str) -> None:
        import numpy.testing  # noqa: F401  Nearly every finding's script uses it.

        # The nightly's `jit` asks which module a function's code is from. The first such question resolves the
        # path of every module there is, and the forks inherit the answers.
        if self.is_nightly:
            inspect.getmodule(self._ms.jit.__code__)

    def missing_modes(self) -> dict[str, str]:
        newest = (3, 10) if self.is_nightly else (3, 11)
        if sys.version_info[:2] <= newest:
            return {}
        return {"pijit": f"PI-JIT in MindSpore {self._ms.__version__} needs Python 3.{newest[1]} or older"}

    @functools.cached_property
    def _detected(self) -> tuple[dict[str, int], dict[str, str]]:
        return detect(self._ms)

    def devices(self) -> dict[str, int]:
        return self._detected[0]

    def missing_devices(self) -> dict[str, str]:
        return self._detected[1]

    def configure(self, device: str, index: int, tuned: bool) -> None:
        if device != "cpu":
            self._ms.set_context(device_id=index)
        if tuned:
            self.use_threads(1)
            self._ms.runtime.dispatch_threads_num(1)
        if self.settings.get("tuned") and self.is_nightly:
            # Once a graph has run, the nightly's dispatcher spins on a core for good. Only graph mode accepts
            # the switch that stops it; the preamble then selects the worker's own mode.
            self._ms.set_context(mode=self._ms.GRAPH_MODE)
            self._ms.common.api._pynative_executor.set_async_for_graph(False)

    def describe(self, value: Any) -> tuple[str, str] | None:
        if not isinstance(value, self._ms.Tensor) and not hasattr(value, "stub_sync"):
            return None
        return str(value.dtype).rpartition(".")[2].lower(), str(self._ms.get_context("device_target")).lower()

    def log_primitives(self) -> None:
        # Only the debug log names what runs in C++, as a gradient's primitives do. MindSpore reads the
        # log's levels once, at import, so its initialiser is called again.
        os.environ.update(MS_SUBMODULE_LOG_v="{PYNATIVE:0,KERNEL:0,VM:0}")
        ctypes.CDLL(os.path.join(self._ms.__path__[0], "lib", "libmindspore_core.so")).common_log_init()

    def documentation(self, function: Any) -> str:
        text = function.__doc__ or ""
        # A method's docstring often only refers to the function's. An in-place version has its own kernel, though.
        other = re.search(r":func:`mindspore\.([\w.]+)`", text)
        if other and "Supported Platforms" not in text and "In-place version" not in text:
            referred = functools.reduce(
                lambda owner, name: getattr(owner, name, None), other[1].split("."), self._ms
            )
            text = referred.__doc__ or ""
        return text

    def documented_devices(self, function: Any) -> list[str]:
        # An overloaded function has a list for each form, and the call's form is not known here.
        lists = re.findall(r"Supported Platforms:\s*(.*)", OnMindSpore.documentation(self, function))
        return [
            device
            for device, name in DEVICE_TARGETS.items()
            if lists and all(f"``{name}``" in platforms for platforms in lists)
        ]

    def use_threads(self, count: int) -> None:
        self._ms.device_context.cpu.op_tuning.threads_num(count)

    def synchronize(self, device: str) -> None:
        self._ms.common.api._pynative_executor.sync()

    def recover(self) -> None:
        # The dispatch thread hands an error to the reader first, and then keeps it for whichever op comes next.
        with contextlib.suppress(Exception):
            self.synchronize("cpu")

    def explain(self, error: Exception) -> str:
        return _BANNER.sub("", str(error)).strip()

    def capture(self, run: Any, mode: str) -> Capture | None:
        if mode == "pijit":
            return pijit.capture_of(run)
        compiles = len(run.compile_cache)
        return Capture("compiled" if compiles else "not compiled", min(compiles, 1), 0, compiles)
