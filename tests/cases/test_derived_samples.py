"""Faults that only derived samples show: in a user's kernel with one small sample, and in MindSpore from an op's name."""

import pytest

pytestmark = pytest.mark.slow

# Each is the mean of x * w over the last axis.
KERNELS = """\
import numpy as np

def right(x, w):
    return (x.astype(float) * w).mean(-1).astype(x.dtype)

def without_a_tail(x, w):
    width = len(w) if len(w) < 512 else len(w) // 512 * 512
    return ((x.astype(float) * w)[..., :width].sum(-1) / len(w)).astype(x.dtype)

def without_the_last_rows(x, w):
    result = np.array(right(x, w))
    if x.ndim == 2 and len(x) % 256 == 0:
        result[-256:] = 0
    return result

def summing_in_half(x, w):
    if x.dtype != "float16" or len(w) < 2048:
        return right(x, w)
    return (np.cumsum(x * w, -1)[..., -1] / np.float32(len(w))).astype(x.dtype)

def up_to_rank_5(x, w):
    return right(x if x.ndim <= 5 else x[::-1], w)

last = [None]

def keeping_its_input(x, w):
    is_repeated, last[0] = last[0] == x.tobytes(), x.tobytes()
    return right(x, w) * (1 + is_repeated)
"""
# The start of the id of a sample that shows each.
SHOWN_BY = {
    "without_a_tail": "deep-axis-1-8229",
    "without_the_last_rows": "deep-axis-0-4096",
    "summing_in_half": "deep-axis-1-8192-one-sign-float16",
    "up_to_rank_5": "deep-axis-rank-6",
    "keeping_its_input": "deep-repeat-2",
}
CASES = f"""\
from difftest import Case
from difftest.families import tensors

samples = tensors((4, 16), (16,), dtypes=("float32", "float16"))
formula = "(x.double() * w).mean(-1).to(x.dtype)"
cases = [
    Case(name, samples, params="x, w", grad=False, torch=formula, ms=f"Tensor(np.array(mine.{{name}}(x.asnumpy(), w.asnumpy())))")
    for name in {["right", *SHOWN_BY]}
]
"""


@pytest.fixture(scope="module")
def differing(shared_cli):
    shared_cli.write({"mine.py": KERNELS, "my_cases.py": CASES, "difftest.toml": ""})
    options = ("--backends", "ms,torch", "--modes", "eager", "--checks", "output", "--no-triage")
    assert shared_cli("run", "my_cases.py", *options, "--out", "run").returncode == 1
    rows = shared_cli.rows()
    assert {row["verdict"] for row in rows if row["op"] == "right"} == {"agree"}
    return [(row["op"], row["sample"]) for row in rows if row["verdict"] == "differ"]


@pytest.mark.parametrize(("kernel", "sample"), SHOWN_BY.items())
def test_one_small_sample_is_enough(differing, kernel, sample):
    assert any(op == kernel and own.startswith(sample) for op, own in differing)
    assert all(own.startswith("deep-") for op, own in differing if op == kernel)


def test_a_gradient_that_ignores_its_cotangents_strides_is_found_and_rerun(cli):
    cli.write({"difftest.toml": ""})
    options = ("--backends", "mint,torch", "--modes", "eager", "--checks", "grad", "--dtypes", "float32")
    cli("run", "split", *options, "--out", "run")
    [cause] = cli.json("run/causes.json")
    assert (
        cause["headline"].startswith("mint.split has a wrong gradient for a")
        and "cotangent" in cause["headline"]
    )
    assert "AssertionError" in cli.script(cause).stderr
    calls = (cli.folder / "run" / cause["repro"]).with_name("call.jsonl")
    assert cli("run", calls, *options, "--no-triage").returncode == 1
    calls.write_text(calls.read_text().replace('"cotangent_layout": "', '"cotangent_layout": "un'))
    assert "call.jsonl:1: unknown cotangent_layout" in cli("run", calls, *options).stderr
