"""What a backend lacks is `unsupported`, with its sort. What only sounds like that is a finding."""

import pytest

from conftest import tensor

X, MATRIX = tensor([0.3, 0.6]), tensor([[2, 1], [1, 3]])
MASK, INDICES = tensor([True, False], "bool"), tensor([1, 0], "int64")
SCORES = tensor([[[-0.7, -1.2, -1.6]], [[-1.2, -0.7, -1.6]], [[-1.6, -1.2, -0.7]]])
LENGTHS = [tensor([3], "int64"), tensor([2], "int64")]
RRELU = {"init": {"tuple": [0.2, 0.6]}, "training": False}

# id: backend, check, op, arguments, keywords, and the verdict with its kind or with what is lacking
CALLS = {
    "documented-kernel": ("mint", "output", "acos", [X], {}, "differ", "raises"),
    "its-gradient": ("mint", "grad", "acos", [X], {}, "skipped", None),
    "in-place-kernel": ("ms", "output", "Tensor.erfinv_", [X], {}, "unsupported", "kernel"),
    "gradient-kernel": ("mint", "grad", "cummax", [X, 0], {}, "unsupported", "gradient"),
    "argwhere": ("mint", "output", "argwhere", [X], {}, "agree", None),
    "documented-option": ("ms", "output", "round", [X], {"decimals": 1}, "differ", "raises"),
    "rsub": ("ms", "output", "rsub", [X, tensor([5, 7])], {}, "agree", None),
    "unflatten": ("ms", "output", "unflatten", [X, 0, {"tuple": [1, 2]}], {}, "agree", None),
    "stray-keyword": ("mint", "output", "nansum", [MATRIX], {"dim": 0}, "differ", "raises"),
    "int-fill": ("ms", "output", "masked_fill", [X, MASK, 10], {}, "differ", "raises"),
    "hinge": ("ms", "grad", "nn.functional.hinge_embedding_loss", [X, tensor([1, -1])], {}, "differ", "raises"),
    "tiny-update": ("ms", "output", "Tensor.mul_", [tensor([0.002, 0.004]), 0.999], {}, "differ", "mutation"),
    "rrelu-eval": ("ms", "output", "nn.RReLU", [tensor([-1] * 12 + [2])], RRELU, "differ", "value"),
    "gelu-default": ("ms", "output", "nn.GELU", [tensor([-2.5, 2.5])], {}, "differ", "default"),
    "no-op": ("mint", "output", "hypot", [X, X], {}, "unsupported", "op"),
    "no-kernel": ("mint", "output", "einsum", ["ij->ji", MATRIX], {}, "unsupported", "kernel"),
    "no-dtype": ("ms", "output", "nn.functional.celu", [tensor([1], "bfloat16")], {}, "unsupported", "dtype"),
    "no-argument": ("ms", "output", "argsort", [X], {"stable": True}, "unsupported", "argument"),
    "no-gradient": ("ms", "grad", "linalg.qr", [MATRIX], {}, "unsupported", "gradient"),
    "inferred-classes": ("ms", "output", "nn.functional.one_hot", [INDICES], {"num_classes": -1}, "unsupported", "argument"),
    "erf": ("mint", "output", "special.erf", [X], {}, "agree", None),
    "erfinv": ("mint", "output", "special.erfinv", [X], {}, "agree", None),
    "xlogy": ("mint", "output", "special.xlogy", [X, X], {}, "agree", None),
    "cross": ("mint", "output", "linalg.cross", [tensor([1, 2, 3]), tensor([2, 1, 5])], {}, "agree", None),
    "svd": ("ms", "output", "svd", [MATRIX], {}, "agree", None),
    "vander": ("ms", "output", "linalg.vander", [X], {}, "agree", None),
    "masked-scatter": ("ms", "output", "masked_scatter", [X, MASK, tensor([5, 6])], {}, "agree", None),
    "index-put": ("ms", "output", "index_put", [X, {"tuple": [INDICES]}, X], {}, "agree", None),
    "eigh": ("ms", "output", "linalg.eigh", [MATRIX], {}, "agree", None),
    "int32-indices": ("ms", "output", "index_add", [X, 0, INDICES, X], {}, "differ", "mutation"),
    "gelu": ("ms", "output", "nn.GELU", [X], {"options": {"dict": {"approximate": "none"}}}, "agree", None),
    "softmax-layer": ("ms", "output", "nn.Softmax", [MATRIX], {"options": {"dict": {"dim": 0}}}, "agree", None),
    "int32-classes": ("ms", "output", "nn.CrossEntropyLoss", [MATRIX, INDICES], {}, "agree", None),
    "ctc": ("ms", "output", "nn.functional.ctc_loss", [SCORES, tensor([[1, 2]], "int64"), *LENGTHS], {}, "agree", None),
    "unique": ("ms", "output", "unique", [tensor([3, 1, 3])], {"sorted": False}, "agree", None),
}  # fmt: skip


@pytest.fixture(scope="module")
def run(shared_cli):
    calls = [
        {"id": id, "op": op, "args": args, "kwargs": kwargs}
        for id, (_, _, op, args, kwargs, *_) in CALLS.items()
    ]
    options = ("--backends", "ms,mint,torch", "--modes", "eager", "--no-known", "--no-triage", "--out", "run")
    shared_cli("run", shared_cli.write_calls(calls), *options)
    return shared_cli


@pytest.mark.parametrize("id", CALLS)
def test_verdict(run, id):
    backend, check, *_, verdict, what = CALLS[id]
    row = run.row(sample=id, backend=backend, check=check)
    assert (row["verdict"], row["kind"] or row.get("lacks")) == (verdict, what), row.get("message")


def test_a_declared_limitation_gives_its_reason(run):
    assert (
        run.row(sample="no-gradient", backend="ms", check="grad").get("reason")
        == "the primitive has no gradient"
    )


def test_tensor_methods_are_not_planned_for_mint(run):
    assert [row for row in run.rows() if row["backend"] == "mint" and row["op"].startswith("Tensor.")] == []


def test_a_subclass_adds_a_limitation_that_its_base_lacks(cli):
    case = 'Case("topk", sample(array([1, 2])), params="x", torch="x.topk(1)", narrow="x.topk(5)", unchanged="x.topk(5)")'
    (cli.folder / "cases.py").write_text(
        f"from difftest import *\nfrom difftest.families import sample\ncase = {case}"
    )
    cli.planted(
        "run",
        "cases.py",
        "--backends",
        "narrow,unchanged,torch",
        "--modes",
        "eager",
        "--no-triage",
        "--out",
        "run",
    )
    assert [cli.row(backend=name, check="output")["verdict"] for name in ("narrow", "unchanged")] == [
        "unsupported",
        "differ",
    ]


@pytest.mark.parametrize(
    ("message", "dtype", "lacks"),
    [
        ("For primitive [PowTensorScalar], 'input' type is not supported, 'input' type: Complex128", "complex128", "dtype"),
        ("For primitive [PowTensorScalar], 'input' type is not supported, 'input' type: Complex128", "float32", None),
        ("For primitive[Lerp], the input[start] supports types: Float16, Float32, BFloat16.", "float64", "dtype"),
        ("'`Tensor.add_` is not supported in MindSpore static graph mode.", "float32", "mode"),
        ("The kernel Atan2Ext unregistered.", "float32", "kernel"),
        ("For primitive[NextAfter], the input type must be same.", "float64", None),
        ("InferType is not implemented,because it is not supported in Graph mode", "float32", "mode"),
        ("under graph-mode, when `training` is True, `running_mean` is only allow 'None' yet.", "float32", "mode"),
        ("The name 'u' is not defined, or not supported in graph mode.", "float32", None),
        ("For Svd, the input can not be a empty tensor", "float32", None),
        ("For 'StridedSliceGrad, 6 input memory out of bounds.", "float32", None),
        ("add() got an unexpected keyword argument 'alpha'", "float32", "argument"),
        ("add() got an unexpected keyword argument 'axis'", "float32", None),
        ("_helper() got an unexpected keyword argument 'alpha'", "float32", None),
        ("Tensor.add() got an unexpected keyword argument 'alpha'", "float32", None),
        ("_helper() missing 1 required positional argument: 'x'", "float32", None),
        ("unsupported operand type(s) for +: 'int' and 'NoneType'", "float32", None),
        ('Failed calling Cast with "Cast()(input=None, dtype=mindspore.dtype)".', "float32", None),
    ],
)  # fmt: skip
def test_lack_of_support_is_told_from_a_failure(message, dtype, lacks):
    from difftest.adapter import Refusal
    from difftest_backends.ms.adapter import MindSpore

    found = MindSpore().limitation(
        Refusal(f"TypeError: {message}", "add", "ops.add(x0, x1, alpha=2)", (dtype,))
    )
    assert (found and found.lacks) == lacks


def test_no_synonym_stands_in_for_a_name_that_mindtorch_lacks(cli):
    calls = cli.write_calls([{"id": "call", "op": "special.gammaln", "args": [X]}])
    cli(
        "run",
        calls,
        "--backends",
        "mindtorch,torch",
        "--modes",
        "eager",
        "--checks",
        "output",
        "--out",
        "run",
    )
    assert cli.row(backend="mindtorch")["verdict"] == "unsupported"
