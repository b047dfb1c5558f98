"""Kernels that are wrong only at some sizes or ranks are found by default."""

import tracemalloc

from difftest._plan.frameworks import NoFrameworks
from difftest._plan.fuzzing import Fuzzing
from difftest._plan.selection import Sampling, Selection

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


def test_fuzzing_does_not_make_a_huge_input_of_a_high_rank(monkeypatch):
    monkeypatch.setattr("difftest._plan.fuzzing._SIZES", (16,))
    plan = Fuzzing(Selection(["sinh"], Sampling(), (), False), 0)
    tracemalloc.start()
    try:
        calls = [planned.call for unit in plan.units(NoFrameworks()) for planned in unit.calls]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert any(len(given.shape) == 8 for call in calls for given in call.arrays)
    assert peak < 2**26
