"""What a bug report says, on real differences of MindSpore's and PyTorch's."""

import pytest

from conftest import error_of, tensor

EXPANDED = {**tensor([[[3.0]], [[3.0]]]), "layout": "expanded"}
COMPLEX = [{"dtype": "complex64", "shape": [1], "data": [parts]} for parts in ([2.0, 1.0], [0.25, 0.25])]
CALLS = [
    {"op": "div", "args": COMPLEX},
    {"op": "nn.functional.kl_div", "args": [tensor([-1.0]), tensor([0.5])], "kwargs": {"reduction": "sum"}},
    {
        "op": "nn.functional.smooth_l1_loss",
        "args": [tensor([1.0]), tensor([3.0])],
        "kwargs": {"beta": 0, "reduction": "none"},
    },
    {"op": "nn.functional.leaky_relu", "args": [tensor([-1.0])]},
    {"op": "nn.functional.leaky_relu", "id": "kink", "args": [tensor([0.0, -0.01], "float64"), 0.01]},
    {"op": "linalg.svd", "args": [tensor([[1.0], [2.0]])]},
    {"op": "signbit", "args": [tensor([-0.0, 1.0])]},
    {"op": "topk", "args": [tensor([2.0, 1.0, "nan"]), 2]},
    {"op": "masked_fill", "args": [tensor([1.0, 2.0]), tensor([True, False], "bool"), 10]},
    {"op": "index_select", "args": [tensor([1.0, 2.0]), 0, tensor([-1], "int64")]},
    {"op": "cumsum", "args": [tensor([125, 124], "int8"), 0]},
    {
        "op": "nn.CrossEntropyLoss",
        "args": [tensor([[3.0, 1.0]]), tensor([1], "int64")],
        "kwargs": {"options": {"dict": {"label_smoothing": 1}}},
    },
    {"op": "median", "args": [EXPANDED, 0]},
]


@pytest.fixture(scope="module")
def causes(shared_cli):
    options = ("--backends", "ms,torch", "--modes", "eager", "--checks", "output,grad", "--no-self-check")
    shared_cli("run", shared_cli.write_calls(CALLS), *options, "--no-known", "--out", "run")
    return {cause["headline"]: cause for cause in shared_cli.json("run/causes.json")}


@pytest.mark.parametrize(
    ("headline", "says"),
    [
        (
            "ops.kl_div gives a gradient of zero with respect to target",
            ["Gradient of:", "Actual:             float32([0.0])\n"],
        ),
        (
            "ops.smooth_l1_loss raises RuntimeError with beta=0",
            ["seems to be deliberate", "> beta: CPU/GPU: The value should be greater than zero."],
        ),
        ("ops.leaky_relu defaults to alpha=0.2, where PyTorch has negative_slope=0.01", ["> alpha ("]),
        (
            "ops.svd defaults to full_matrices=False, where PyTorch has full_matrices=True",
            ["parts = ops.svd(A)\n"],
        ),
        (
            "ops.div has a wrong gradient for complex inputs",
            ["Cotangent:          complex64([complex(1.625, "],
        ),
        ("ops.signbit gives wrong values for -0.0", ["works is `ops.signbit(float32([0.0]))`"]),
        ("ops.topk gives wrong values for a NaN input", ["assert_allclose(result[0].asnumpy(), [np.nan, "]),
        ("ops.masked_fill raises TypeError with an int as value", ["10.0)`."]),
        (
            "ops.index_select accepts negative indices, which PyTorch rejects",
            ["it needs a check", "> Negative or out-of-range values will lead to undefined behavior."],
        ),
        (
            "nn.CrossEntropyLoss raises TypeError with an int as label_smoothing",
            ["import nn\n\nnn.CrossEntropyLoss(label_smoothing=1)  # raises TypeError\n```"],
        ),
        ("ops.cumsum keeps a narrow dtype in which its result overflows for large integers in int8", []),
    ],
)
def test_a_report_names_the_trigger_and_quotes_the_docstring(shared_cli, causes, headline, says):
    report = (shared_cli.folder / "run" / causes[headline]["report"]).read_text()
    assert [text for text in says if text not in report] == []
    assert "promise" not in report and "True value" not in report


def test_a_slight_error_beside_a_kink_makes_no_wrong_gradient(shared_cli, causes):
    assert shared_cli.row(sample="kink", check="grad")["kinds"] == ["precision", "subgradient"]


def test_a_reference_that_a_layout_breaks_is_blamed(shared_cli, causes):
    assert shared_cli.row(op="median", backend="ms", check="output")["verdict"] == "agree"
    finding = shared_cli.finding(op="median", backend="torch", check="output")
    assert finding["detail"]["referee"] == "PyTorch on a contiguous copy"
    assert error_of(shared_cli.script(finding).stderr).startswith("AssertionError")
