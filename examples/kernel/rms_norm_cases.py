from difftest import Case
from difftest.families import tensors

rms_norm = Case(
    "rms_norm",
    tensors((4, 16), dtypes=("float32",)),
    params="x",
    torch="torch.nn.functional.rms_norm(x, x.shape[-1:], eps=1e-6)",
    ms="mykernels.rms_norm",
)
