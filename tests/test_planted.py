"""Tests the tester: bugs planted in real PyTorch are all found, and other right answers are not reported."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from difftest._data.findings import DEPENDENT, UNSTABLE
from difftest._store.run_reader import StoredRun

pytestmark = pytest.mark.slow

PLUGIN = Path(__file__).parent / "planted"


class Bug(NamedTuple):
    op: str
    kind: str  # or the verdict, for a crash or a timeout
    edge: str = ""
    check: str = "output"
    label: str = ""


# Under the names that they have in planted/planted_torch/bugs.py.
BUGS = {
    "one_wrong_element": Bug("abs", "value"),
    "one_slightly_wrong_element": Bug("exp", "precision"),
    "wrong_vector_tail": Bug("square", "value"),
    "float16_inside_float32": Bug("sin", "precision"),
    "float32_inside_float64": Bug("sqrt", "precision"),
    "saturates_early": Bug("tanh", "precision"),
    "loses_small_results": Bug("log1p", "value", "tiny"),
    "swapped_broadcast": Bug("mul", "value"),
    "int64_through_float": Bug("add", "value", "limits"),
    "ignored_argument": Bug("sub", "value"),
    "ignored_strides": Bug("floor", "value", "noncontiguous"),
    "wrong_negative_axis": Bug("cumsum", "value"),
    "untruncated_quotient": Bug("truncate_div", "value"),
    "halves_away_from_zero": Bug("round", "value", "domain"),
    "sign_of_the_dividend": Bug("remainder", "value"),
    "narrow_accumulator": Bug("sum", "value", "limits"),
    "transposed_in_batches": Bug("linalg.inv", "value"),
    "conjugated_operand": Bug("matmul", "value"),
    "indices_of_another_order": Bug("sort", "value"),
    "flips_one_side_only": Bug("linalg.svd", "value"),
    "dropped_nan": Bug("maximum", "nonfinite", "nan"),
    "dropped_nan_in_second_operand": Bug("minimum", "nonfinite", "nan"),
    "overflows_on_the_way": Bug("hypot", "nonfinite", "large"),
    "lost_sign_of_zero": Bug("neg", "zero-sign", "zero"),
    "flushed_subnormals": Bug("positive", "subnormal", "subnormal"),
    "clamped_to_the_domain": Bug("acosh", "nonfinite", "domain"),
    "wrong_dtype": Bug("argmin", "dtype"),
    "wrong_promotion": Bug("true_divide", "dtype", "mixed"),
    "ignored_keepdim": Bug("mean", "shape"),
    "no_scalars": Bug("trunc", "shape", "0-d"),
    "wrong_structure": Bug("median", "structure"),
    "wrong_dtype_beside_wrong_value": Bug("cummin", "value"),
    "changed_input": Bug("reciprocal", "mutation"),
    "wrong_default": Bug("nn.functional.leaky_relu", "default"),
    "accepts_invalid": Bug("index_select", "accepts", "invalid"),
    "rejects_empty": Bug("ceil", "raises", "empty"),
    "ignored_cotangent": Bug("sigmoid", "value", check="grad"),
    "second_gradient_dropped": Bug("atan2", "value", check="grad"),
    "broadcast_gradient_averaged": Bug("rsub", "value", check="grad"),
    "gradient_not_conjugated": Bug("cosh", "value", check="grad"),
    "other_subgradient": Bug("nn.functional.relu", "subgradient", "zero", check="grad"),
    "crash_on_a_scalar": Bug("log", "crash", "0-d"),
    "crash_on_the_third_call": Bug("bitwise_not", "crash", label=DEPENDENT),
    "stale_cache": Bug("isinf", "value", "inf", label=DEPENDENT),
    "hang": Bug("isnan", "timeout"),
    "wrong_once": Bug("signbit", "value", label=UNSTABLE),
    "wrong_every_other_time": Bug("isfinite", "value", label=UNSTABLE),
    "spoils_its_process": Bug("logical_not", "raises"),
}
HARMLESS = [
    *("sum", "mean", "cumsum", "matmul", "linalg.det"),  # another order of operations
    *("tanh", "linalg.inv", "exp", "softmax", "rsqrt"),  # other rounding
    *("linalg.svd", "linalg.eigh", "linalg.eig", "linalg.qr", "sort", "topk"),  # another choice
    *("maximum", "log", "rand_like"),  # another zero, NaN or random number
]


class Run:
    """`difftest run` in a process that finds the plugin as it would find an installed one."""

    def __init__(self, folder, *arguments):
        self.counts = folder / "counts"
        self.counts.mkdir()
        path = os.pathsep.join(filter(None, (str(PLUGIN), os.environ.get("PYTHONPATH"))))
        self.environment = os.environ | {"PYTHONPATH": path, "PLANTED_COUNTS": str(self.counts)}
        options = ["--modes", "eager", "--no-known", "--jobs", "1", "--out", "run"]
        self.ended = self.python("-m", "difftest", "run", *arguments, *options)
        self.stored = StoredRun.open(folder / "run")
        assert self.stored.info.state == "finished", self.ended.stderr
        self.results, self.findings = list(self.stored.results()), self.stored.findings()

    def python(self, *arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(
            command,
            cwd=self.counts.parent,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=1500,
        )

    def of(self, op, **fields):
        wanted = {"op": op, **fields}.items()
        return [each for each in self.results if all(getattr(each, name) == value for name, value in wanted)]


@pytest.fixture(scope="module")
def buggy(tmp_path_factory):
    selection = [*(bug.op for bug in BUGS.values()), "isreal", str(PLUGIN / "million.py")]
    return Run(tmp_path_factory.mktemp("buggy"), *selection, "--backends", "buggy,torch", "--timeout", "3")


@pytest.fixture(scope="module")
def innocent(tmp_path_factory):
    return Run(tmp_path_factory.mktemp("innocent"), *HARMLESS, "--backends", "harmless,unchanged,torch")


@pytest.mark.parametrize("bug", BUGS.values(), ids=BUGS)
def test_a_planted_bug_is_found_from_the_name_of_its_op(buggy, bug):
    found = [
        Bug(each.op, each.kind or each.verdict, each.edge, each.check, each.label)
        for each in buggy.findings
        if (each.op, each.backend) == (bug.op, "buggy") and each.detail.get("wrong") != "both"
    ]
    assert bug in found
    if bug.check == "grad":
        assert {each.check for each in found} == {"grad"}
    if not bug.label:
        assert {each.label for each in found} == {""}


def test_bugs_fail_the_run_and_are_never_blamed_on_the_reference(buggy):
    assert buggy.ended.returncode == 1, buggy.ended.stdout
    assert [each for each in buggy.results if each.verdict == "error"] == []
    blamed = {
        (each.op, each.backend) for each in buggy.findings if each.detail.get("wrong", "target") != "target"
    }
    # PyTorch's own cosh overflows at 710 in float64, where the true value is finite, and the wrapper shares that.
    # Its gradient of atan2 is NaN at an infinity, where the planted 0 happens to be the limit.
    assert blamed <= {("cosh", "torch"), ("cosh", "buggy"), ("atan2", "torch")}


def test_one_wrong_element_among_a_million(buggy):
    [result] = buggy.of("million", backend="buggy")
    assert (result.detail["differing"], result.detail["total"]) == (1, 1_000_000)
    assert result.detail["index"] == [777, 777]


def test_a_wrong_dtype_does_not_hide_a_wrong_value(buggy):
    [result] = buggy.of("cummin", sample="values-float32", check="output")
    assert result.kinds == ["value", "dtype"]


@pytest.mark.parametrize(
    ("op", "sample"),
    [("log", "0-d-float32"), ("isnan", "width-33-float32"), ("logical_not", "width-7-float32")],
    ids=["crash", "hang", "fatal message"],
)
def test_a_lost_or_spoilt_worker_costs_only_its_own_call(buggy, op, sample):
    results = buggy.of(op, backend="buggy", check="output")
    assert [each.sample for each in results if each.verdict != "agree"] == [sample]
    assert results[-1].sample != sample


def test_every_finding_has_a_reproducer(buggy):
    assert [each.id for each in buggy.findings if not (buggy.stored.folder / each.repro).is_file()] == []


def test_the_script_of_an_unstable_finding_does_not_promise_to_fail(buggy):
    for finding in buggy.findings:
        for name in ("repro.py", "report.md"):
            text = (buggy.stored.folder / finding.repro).with_name(name).read_text()
            assert ("not fail on every run" in text) == (finding.label == UNSTABLE)


def test_only_the_earlier_calls_that_are_needed_are_kept(buggy):
    scripts = [buggy.stored.folder / each.repro for each in buggy.findings if each.op == "bitwise_not"]
    texts = [script.read_text() for script in scripts]
    # The third call dies, so a script has three calls, or one in a loop.
    assert {(text.count("ops.bitwise_not("), "for _ in" in text) for text in texts} <= {(3, False), (1, True)}
    assert texts and all(buggy.python(script).returncode < 0 for script in scripts)


def test_a_reproducer_brings_the_earlier_calls_and_passes_once_the_bug_is_mended(buggy):
    finding = next(each for each in buggy.findings if each.op == "isinf")
    script = buggy.stored.folder / finding.repro
    assert "AssertionError" in buggy.python(script).stderr
    script.write_text(script.read_text().replace("from planted_torch.bugs import ops", "import torch as ops"))
    mended = buggy.python(script)
    assert mended.returncode == 0, mended.stderr


def test_a_tensor_on_another_device_never_agrees(buggy, tmp_path):
    assert {each.verdict for each in buggy.of("isreal", backend="buggy")} == {"unsupported"}
    run = Run(tmp_path, "abs", "--backends", "misplaced,torch", "--dtypes", "float32")
    verdicts = {
        device: {each.verdict for each in run.of("abs", backend="misplaced", device=device)}
        for device in ("cpu", "gpu")
    }
    assert verdicts["cpu"] >= {"agree"}
    assert verdicts["gpu"] and "agree" not in verdicts["gpu"]


@pytest.mark.parametrize("op", HARMLESS)
def test_another_right_answer_is_not_reported(innocent, op):
    results = innocent.of(op, backend="harmless")
    assert [(each.sample, each.check, each.message) for each in results if each.failing] == []
    assert any(each.verdict == "agree" and not each.rejected for each in results)
    assert (innocent.counts / op).exists(), "the variant never differed from PyTorch's answer"


def test_torch_agrees_with_itself(innocent):
    results = [each for each in innocent.results if each.backend == "unchanged"]
    assert {each.op for each in results if each.verdict == "agree"} == set(HARMLESS)
    assert [each for each in results if each.failing or each.verdict == "error"] == []
    assert (innocent.findings, innocent.ended.returncode) == ([], 0)
