from difftest import Case
from difftest.families import edges, tensors

shapes = tensors((2, 8)) + tensors((3, 5, 33))

rms_norm = Case(
    "rms_norm",
    # The kernel needs a last axis, and MindSpore's threads take subnormal numbers for zero.
    edges(shapes, dtypes=("float32",), without=("0-d", "empty", "subnormal")),
    params="x",
    torch="torch.nn.functional.rms_norm(x, x.shape[-1:], eps=1e-6)",
    ms="mykernels.rms_norm",
)
