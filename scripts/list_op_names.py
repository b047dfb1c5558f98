"""Regenerate difftest/_data/op_names.txt and ops_with_out.txt from the installed PyTorch."""

import inspect
from pathlib import Path

import torch
from torch.testing._internal.common_methods_invocations import op_db

# Operators of ATen that reach files, storage, devices, autograd state or Python callables.
NOT_TENSOR_OPS = """
    Size Tensor apply_ backward cpu cuda data device dtype from_file get_autocast_dtype get_device grad
    initial_seed is_autocast_cpu_enabled is_autocast_enabled is_grad_enabled is_pinned is_set_to
    is_vulkan_available layout manual_seed map_ map2_ memory_format name numpy pin_memory qscheme
    record_stream requires_grad_ retain_grad save seed set_ set_grad_enabled type wait
""".split()  # noqa: SIM905
NOT_DENSE = ("sparse", "cudnn", "miopen", "mkldnn", "fbgemm", "quantize", "q_", "sym_", "indices_copy")
OPERATORS = """
    abs add and eq floordiv ge getitem gt iadd iand ifloordiv ilshift imod imul invert ior ipow irshift
    isub itruediv ixor le lshift lt matmul mod mul ne neg or pos pow radd rand rfloordiv rlshift rmatmul
    rmod rmul ror rpow rrshift rshift rsub rtruediv rxor setitem sub truediv xor
""".split()  # noqa: SIM905
# Written in Python, so unknown to ATen.
COMPOSITES = """
    bfloat16 bool byte cdouble cfloat char double float half int long lu short unique
""".split()  # noqa: SIM905
NOT_LAYERS = ("Module", "Parameter", "Container", "Sequential", "DataParallel", "Lazy", "Base", "Buffer")


def public(namespace):
    for name in dir(namespace):
        allowed = name not in NOT_TENSOR_OPS and not any(part in name for part in NOT_DENSE if part != "q_")
        if allowed and not name.startswith(("_", "q_")) and callable(getattr(namespace, name)):
            yield name, getattr(namespace, name)


def names():
    for prefix, namespace in (("", torch), ("Tensor.", torch.Tensor)):
        for name, value in public(namespace):
            if not inspect.isclass(value) and (hasattr(torch.ops.aten, name) or name in COMPOSITES):
                yield prefix + name
    yield from (f"Tensor.__{name}__" for name in OPERATORS)
    for prefix in ("linalg", "fft", "special", "nn.functional", "signal.windows"):
        namespace = torch
        for part in prefix.split("."):
            namespace = getattr(namespace, part)
        for name, value in public(namespace):
            plumbing = "torch_function" in name or name in ("boolean_dispatch", "assert_int_or_pair")
            if inspect.isroutine(value) and name.islower() and not plumbing:
                yield f"{prefix}.{name}"
    for name, value in public(torch.nn):
        is_module = inspect.isclass(value) and issubclass(value, torch.nn.Module)
        if is_module and not any(part in name for part in NOT_LAYERS):
            yield f"nn.{name}"


def names_with_out():
    for info in op_db:
        if info.supports_out and torch.float32 in info.supported_dtypes("cpu"):
            sample = next(iter(info.sample_inputs("cpu", torch.float32)))
            result = info(sample.input, *sample.args, **sample.kwargs)
            if isinstance(result, torch.Tensor) and result.dtype == torch.float32:
                yield from (info.name, *(alias.name for alias in info.aliases))


if __name__ == "__main__":
    version, known = torch.__version__.partition("+")[0], set(names())
    lists = {
        "op_names.txt": ("tensor ops", known),
        "ops_with_out.txt": ("ops with `out`", known & set(names_with_out())),
    }
    for file, (what, listed) in lists.items():
        header = f"# The {what} of PyTorch {version}, written by scripts/list_op_names.py.\n"
        path = Path(__file__).parents[1] / "difftest" / "_data" / file
        path.write_text(header + "".join(f"{name}\n" for name in sorted(listed)))
