"""Small calls whose verdicts were checked against the real frameworks, and the scripts that prove them."""

import re
import shlex
import subprocess

import numpy as np
import pytest

from difftest import array
from difftest._data.callfile import encode_call
from difftest._data.calls import Call

pytestmark = pytest.mark.slow

nan, inf = np.nan, np.inf
BOTH = ("ms", "mindtorch")
LONG = ((8, 96), (96, 8))
rng = np.random.default_rng(5)


def integers(*values):
    return array(values, "int64")


# id: op, arguments, keywords, the backends concerned, check, verdict, kind
EXAMPLES = {
    "maximum": ("maximum", [array([nan, 2]), array([3, nan])], {}, BOTH, "output", "differ", "nonfinite"),
    "clamp": ("clamp", [array([7, nan]), 0.0, 1.0], {}, BOTH, "output", "differ", "nonfinite"),
    "relu": ("nn.functional.relu", [array([-2, nan])], {}, BOTH, "output", "differ", "nonfinite"),
    "signbit": ("signbit", [array([5, -0.0])], {}, BOTH, "output", "differ", "value"),
    "nextafter": ("nextafter", [array([2]), array([3])], {}, BOTH, "output", "differ", "value"),
    "tanh": ("tanh", [array([4.9, 5.01, -5.2, 0.5])], {}, BOTH, "output", "differ", "precision"),
    "erfinv": ("erfinv", [array([0.3, 0.999], "float64")], {}, BOTH, "output", "differ", None),
    "log1p": ("log1p", [array([1e-8, 1e-6])], {}, BOTH, "output", "differ", "value"),
    "argmin": ("argmin", [array([[], []]), 0], {}, ["ms"], "output", "differ", "raises"),
    "cummin": ("cummin", [array([4, 2, 3]), 0], {}, ["ms"], "output", "differ", "dtype"),
    "index": ("index_select", [array([10, 20, 30]), 0, integers(-2)], {}, BOTH, "output", "differ", "accepts"),
    "trunc": ("div", [integers(2**24 + 1), integers(1)], {"rounding_mode": "trunc"}, ["ms"], "output", "differ", "value"),
    "by-zero": ("floor_divide", [integers(1), integers(0)], {}, ["ms"], "output", "differ", "accepts"),
    "floor": ("floor_divide", [array([-7]), array([2])], {}, ["mindtorch"], "output", "differ", "value"),
    "singular": ("linalg.inv", [array([[1, 2], [2, 4]])], {}, ["mindtorch"], "output", "differ", "accepts"),
    "cholesky": ("linalg.cholesky", [array(np.zeros((0, 0)))], {}, BOTH, "output", "crash", None),
    "svd-empty": ("linalg.svd", [array(np.zeros((0, 0)))], {}, ["mindtorch"], "output", "crash", None),
    "selu": ("nn.functional.selu", [array([-1, -2, 1])], {}, BOTH, "grad", "differ", None),
    "cumprod": ("cumprod", [array([2, 0, 3]), 0], {}, BOTH, "grad", "differ", None),
    "add": ("add", [array([[1, -2], [3, 0.5]]), array([1, 2])], {}, BOTH, "output", "agree", None),
    "remainder": ("remainder", [integers(-7, 7), integers(2, -2)], {}, BOTH, "output", "agree", None),
    "log": ("log", [array([1, 0, -1])], {}, BOTH, "output", "agree", None),
    "exp": ("exp", [array([0, 1, -inf])], {}, BOTH, "output", "agree", None),
    "matmul": ("matmul", [array(rng.normal(size=(2, 3))), array(rng.normal(size=(3, 2)))], {}, BOTH, "output", "agree", None),
    "cancellation": ("matmul", [array(rng.normal(0, 30, shape)) for shape in LONG], {}, BOTH, "output", "agree", None),
    "softmax": ("softmax", [array([[1, -2], [3, 0.5]])], {"dim": 1}, BOTH, "output", "agree", None),
    "svd-signs": ("linalg.svd", [array(rng.normal(size=(4, 4)))], {}, ["mindtorch"], "output", "agree", None),
    "prod": ("prod", [array([2, 0, 3])], {}, BOTH, "grad", "agree", None),
}  # fmt: skip
WRONG = [name for name, example in EXAMPLES.items() if example[5] != "agree"]
EAGER = ("--modes", "eager", "--checks", "output,grad", "--no-known")
# Shrinking stops at a time limit, which a busy machine would reach before the smallest call.
SHRINK_FULLY = ("--shrink-seconds", "120")


@pytest.fixture(scope="module")
def run(shared_cli):
    calls = [
        encode_call(Call(name, op, tuple(args), kwargs)) for name, (op, args, kwargs, *_) in EXAMPLES.items()
    ]
    done = shared_cli("run", shared_cli.write_calls(calls), *EAGER, *SHRINK_FULLY, "--out", "run")
    assert done.returncode == 1, done.stderr
    shared_cli.printed = done.stdout
    return shared_cli


def rows_of(run, name):
    _, _, _, backends, check, _, _ = EXAMPLES[name]
    rows = [
        row
        for row in run.rows()
        if (row["sample"], row["check"]) == (name, check) and row["backend"] in backends
    ]
    assert len(rows) == len(backends)
    return rows


def run_script(run, row, edit=lambda text: text):
    script = run.folder / "alone.py"
    script.write_text(edit((run.folder / "run" / row["repro"]).read_text()))
    python = run.json("run/run.json")["backends"][row["backend"]]["python"]
    return subprocess.run([python, "-I", script], cwd=run.folder, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize("name", EXAMPLES)
def test_verdict(run, name):
    *_, verdict, kind = EXAMPLES[name]
    for row in rows_of(run, name):
        assert row["verdict"] == verdict
        assert kind in (None, row["kind"])


@pytest.mark.parametrize("name", WRONG)
def test_each_difference_has_a_plain_script_and_a_report(run, name):
    for row in rows_of(run, name):
        script = run.folder / "run" / row["repro"]
        assert max(map(len, script.read_text().splitlines())) <= 100
        assert not re.search("lambda|;|def (tensor|to_numpy)", script.read_text())
        assert "difftest" not in script.read_text()
        assert script.read_text() in script.with_name("report.md").read_text()


@pytest.mark.parametrize(
    ("name", "sign"),
    [
        ("tanh", "AssertionError"),
        ("cummin", "AssertionError: Int32"),
        ("singular", "Exception not raised"),
        ("cumprod", "AssertionError"),
        ("cholesky", ""),
    ],
)
def test_a_script_fails_when_run_alone(run, name, sign):
    done = run_script(run, rows_of(run, name)[0])
    assert done.returncode < 0 if name == "cholesky" else done.returncode == 1
    assert sign in done.stderr


def test_a_script_passes_once_the_op_is_right(run):
    [row] = [row for row in rows_of(run, "log1p") if row["backend"] == "ms"]
    done = run_script(run, row, lambda text: text.replace("ops.log1p(x)", "ms.Tensor(np.log1p(x.asnumpy()))"))
    assert done.returncode == 0, done.stderr


def test_findings_say_who_is_wrong_and_which_layer_is_at_fault(run):
    findings = {
        (each["sample"], each["backend"], each["check"]): each for each in run.json("run/findings.json")
    }
    tanh = findings["tanh", "mindtorch", "output"]
    assert tanh["detail"]["wrong"] == "target"
    assert tanh["detail"]["ulps"] > 100
    assert tanh["blame"].startswith("kernel")


def test_only_the_finding_that_leads_its_cause_is_shrunk(run):
    [cause] = [each for each in run.json("run/causes.json") if each["ops"] == ["tanh"]]
    leader, *joined = (run.finding(id=each) for each in cause["findings"])
    assert (leader["check"], leader["detail"]["total"]) == ("grad", 1)
    assert {each["detail"]["total"] for each in joined} == {4}


def test_a_wrong_function_of_one_number_gets_a_plot_of_its_error(run):
    assert len(run.finding(op="log1p", backend="ms", check="output")["plot"]) > 100


def test_the_printed_command_reruns_just_that_finding(run):
    [finding] = [
        each
        for each in run.json("run/findings.json")
        if (each["sample"], each["backend"]) == ("cummin", "ms") and each["check"] == "output"
    ]
    shown = run("show", finding["id"], "--run", "run").stdout
    assert finding["command"] in shown
    assert "\x1b" not in run.printed + shown
    assert run(*shlex.split(finding["command"])[1:], "--out", "again").returncode == 1
    assert [(row["op"], row["kind"]) for row in run.rows("again")] == [("cummin", "dtype")]


@pytest.mark.parametrize(
    ("call", "flags", "message"),
    [
        (
            Call("c", "div", (array([1], "int32"), 3), {"rounding_mode": "trunc"}),
            ["--backends", "mint,torch"],
            "Trunc should have 1 outputs",
        ),
        (
            Call("c", "nn.functional.dropout", (array(2.0),), {"p": 0.0}),
            ["--backends", "ms,torch", "--framework-threads"],
            "shape_vector",
        ),
    ],
    ids=["only when synchronous", "only when asynchronous"],
)
def test_a_script_executes_as_its_worker_did(cli, call, flags, message):
    cli("run", cli.write_calls([encode_call(call)]), *flags, "--modes", "eager", "--out", "run")
    script = cli.script(cli.finding(kind="raises"))
    assert script.returncode == 1
    assert message in script.stderr
