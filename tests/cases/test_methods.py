"""Methods, operators and indexing, on the real frameworks."""

import pytest

import difftest

OPS = [
    "Tensor.add_",
    "Tensor.std",
    "Tensor.__rsub__",
    "Tensor.__iadd__",
    "Tensor.__getitem__",
    "Tensor.__setitem__",
]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    options = {
        "modes": ["eager"],
        "checks": ["output"],
        "dtypes": ["float32"],
        "known": False,
        "triage": False,
    }
    run = difftest.run(
        *OPS, backends=["ms", "torch"], jobs=1, depth=False, out=tmp_path_factory.mktemp("run"), **options
    )
    return [result for result in run.results if result.backend == "ms"]


@pytest.mark.parametrize(
    ("op", "sample", "expected"),
    [
        ("Tensor.add_", "values", "mutation"),
        ("Tensor.__iadd__", "values", "mutation"),
        ("Tensor.__rsub__", "values", "agree"),
        ("Tensor.std", "values", "default"),
        ("Tensor.std", "values-spelled-out", "agree"),
        ("Tensor.__getitem__", "step", "agree"),
        ("Tensor.__getitem__", "advanced-integer-and-tensor", "shape"),
        ("Tensor.__setitem__", "advanced-broadcast-pair", "agree"),
        ("Tensor.__setitem__", "mask-two-axes", "agree"),
    ],
)
def test_verdicts_on_mindspore(results, op, sample, expected):
    [result] = [result for result in results if (result.op, result.sample) == (op, f"{sample}-float32")]
    assert (result.kind or result.verdict) == expected


def test_the_reference_takes_every_ordinary_call(results):
    ordinary = [result for result in results if not result.edge]
    assert {result.op for result in ordinary} == set(OPS)
    assert not [
        result
        for result in ordinary
        if result.rejected or result.kind == "accepts" or result.verdict == "error"
    ]
