"""Kernels that are wrong only at some sizes or ranks are found by default."""

FAULTS = {
    "half_tail": "x.dtype == 'float16' and x.size > 1024 and x.size % 8",
    "double_tail": "x.dtype == 'float64' and x.size > 2**15 and x.size % 2",
    "byte_tail": "x.dtype == 'int8' and x.size > 4096",
    "block": "x.size == 1024",
    "half_blocks": "x.dtype == 'float16' and x.size > 2**15 and x.size % 512 == 0",
    "integer_blocks": "x.dtype == 'int32' and x.size and x.size % 128 == 0",
    "rank5": "x.ndim == 5",
    "rank6": "x.ndim == 6",
    "rank8": "x.ndim == 8",
    "half_rank": "x.dtype == 'float16' and x.ndim > 4",
}
KERNEL = """\
def {name}(x):
    y = __import__('numpy').array(x.clip(0))
    if {condition}:
        y.flat[-1] = 0
    return y
"""
CASES = """\
from difftest.families import unary
dtypes = ("float32", "float16", "float64", "int32", "int8")
cases = [unary("relu:" + name, rough="kernels." + name, plain="input.clip(0)", dtypes=dtypes) for name in {names}]
"""


def test_a_lost_last_element_is_found(cli):
    faults = {**FAULTS, "right": "False"}
    kernels = "".join(KERNEL.format(name=name, condition=condition) for name, condition in faults.items())
    cli.write({"kernels.py": kernels, "cases.py": CASES.format(names=list(faults))})
    cli.write({"difftest.toml": "depth = true\n"})
    cli.planted("run", "cases.py", "--backends", "plain,rough", "--no-triage", "--out", "run")
    assert {row["sample"].partition("-")[0] for row in cli.rows() if row["verdict"] == "differ"} == {*FAULTS}
