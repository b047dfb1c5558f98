"""Joining findings into causes, on evidence that is written out here. test_causes_of_runs.py has real evidence."""

import itertools
import random

import pytest

from difftest._data.findings import Finding
from difftest._data.outcomes import BackendInfo
from difftest._data.results import Result
from difftest._report.facts import scope
from difftest._triage.causes import joined

BACKENDS = {
    "ms": BackendInfo("ms", versions={"mindspore": "9", "numpy": "2"}),
    "mindtorch": BackendInfo("mindtorch", versions={"mindtorch": "9", "mindspore": "9"}),
}
SERIAL = itertools.count()
NAN = {"kind": "nonfinite", "edge": "nan", "elements": [[[0], "1.0", "nan"]]}
CRASH = {"verdict": "crash", "kind": None}


def finding(op, *primitives, **given):
    fields = {"backend": "ms", "device": "cpu", "check": "output", "verdict": "differ", "kind": "value"}
    fields |= {
        "id": f"f{next(SERIAL)}",
        "sample": "s",
        "mode": "eager",
        "spelling": f"ops.{op}",
        "dtype": "float32",
    }
    own = {name: value for name, value in given.items() if name in Finding.__dataclass_fields__}
    detail = {"primitives": list(primitives), **{name: given[name] for name in given.keys() - own.keys()}}
    return Finding.from_json({**fields, "op": op, **own, "detail": detail})


def causes(*findings, results=()):
    return joined(findings, results, BACKENDS, [])


UNCHANGED = finding("Tensor.add_", kind="mutation", change="not changed")


def raising(op, *primitives, message, **given):
    return finding(op, *primitives, kind="raises", message=message, **given)


@pytest.mark.parametrize(
    "findings",
    [
        [finding("foo", "Foo", **NAN), finding("bar", "Neg", "Foo", **NAN)],
        [
            finding("foo", "Foo", **NAN),
            finding("baz", "Baz", check="grad", gradient_primitives=["Foo"], **NAN),
        ],
        [finding("foo", "Foo"), finding("Tensor.foo", "Foo", backend="mindtorch", blame="kernel: the same")],
        [finding("foo", "Foo"), finding("foo", "Foo", dtype="int64", in_float32=True)],
        [
            finding("a", "Svd", stopped_in="Svd", **CRASH),
            finding("b", "Mul", "Svd", stopped_in="Svd", **CRASH),
        ],
        [
            raising("a", "Tile", message="RuntimeError: stride 0 of 3", edge="empty", stopped_in="Tile"),
            raising(
                "b", "Abs", "Tile", message="RuntimeError: stride 2 of 4", edge="empty", stopped_in="Tile"
            ),
        ],
        [raising(op, message="ValueError: no", site="helper in a/b.py") for op in "ab"],
        [finding(op, backend="mindtorch", check="backward", kind="missing") for op in "ab"],
        [finding("f", "Add"), finding("f", "Add", "Mul", backend="mindtorch", blame="kernel: the same")],
        [finding("inner", *"ABCDEF"), finding("outer", *"ZABCDEFG")],
        [finding("argmax", "Argmax", **NAN), finding("argmin", "Argmin", **NAN)],
        [finding("fft.ihfft", "IHFFT", check="grad"), finding("fft.ihfftn", "IHFFTN", check="grad")],
        [finding("nn.MaxPool2d", "MaxPool", **NAN), finding("nn.MaxPool3d", "MaxPool3D", **NAN)],
        [finding("foo", "Foo"), finding("foo", "Foo", needs="", **NAN)],
        [finding("Tensor.max", "MaxDim", **NAN), finding("Tensor.min", "MinDim", **NAN)],
        [finding("amax", "ReduceMax", **NAN), finding("numpy.amax", "ReduceMax", **NAN)],
        [
            *(finding(op, op.title(), **NAN) for op in ("maximum", "minimum")),
            finding("clip", "Maximum", "Minimum", **NAN),
        ],
        [
            finding("median", "Median", edge="empty", leftover="varying"),
            finding("median", "Median", edge="empty", check="grad", **CRASH),
        ],
        [UNCHANGED, finding("optim.SGD", "Mul", never_updates=True)],
        [UNCHANGED, finding("through_view", "Add", writes=["Tensor.add_"])],
    ],
)
def test_these_join(findings):
    [cause] = causes(*findings)
    assert sorted(cause.findings) == sorted(each.id for each in findings)
    assert cause.joined_by


@pytest.mark.parametrize(
    "findings",
    [
        [finding("foo", **NAN), finding("fooshrink", **NAN)],
        [finding(f"nn.functional.{op}", "Softmax") for op in ("softmax", "softmin")],
        [finding("foo", "Foo"), finding("foo", "Foo", **NAN)],
        [finding("optim.Adam", "AssignAdd"), finding("optim.Adagrad", "AssignAdd")],
        [UNCHANGED, finding("optim.SGD", "Mul", never_updates=True, dtype="float16", in_float32=False)],
        [UNCHANGED, finding("through_view", "Mul", writes=["Tensor.mul_"])],
        [finding("signbit", "Less", **NAN), finding("copysign", "Abs", "Less", **NAN)],
        [
            finding("foo", "Foo", **NAN),
            finding("foo", "Foo", check="grad", gradient_primitives=["Bar"], **NAN),
        ],
        [
            finding(op, kind="mutation", message="input 0 is not changed", edge=edge)
            for op, edge in (("add_", ""), ("copy_", "noncontiguous"))
        ],
        [finding("gather", "Gather"), finding("select", "Gather")],
        [finding("foo", "Foo"), finding("foo", "Foo", backend="mindtorch", blame="adapter: not there")],
        [finding("foo", "Foo"), finding("foo", "Foo", dtype="int64", in_float32=False)],
        [finding("foo", "Foo", check="grad"), finding("foo", "Foo", check="grad", dtype="complex64")],
        [finding("foo", "Foo"), finding("foo", "Foo", mode="graph", modes=["graph"])],
        [finding("foo", "Foo"), finding("foo", "Foo", device="gpu")],
        [finding(op, op, message="killed by SIGSEGV", **CRASH) for op in ("Foo", "Bar")],
        [raising(op, message="IndexError: tuple index out of range", site=f"{op} in a/b.py") for op in "ab"],
        [raising(op, op, "Reshape", message="ValueError: Reshape: bad", stopped_in="Reshape") for op in "ab"],
        [
            finding("Tensor.add_", kind="mutation", message="input 0 is not changed: 1"),
            finding("Tensor.mul_", kind="mutation", message="input 1 is changed: 1"),
        ],
    ],
)
def test_these_stay_apart(findings):
    assert len(causes(*findings)) == 2


@pytest.mark.parametrize(("samples", "count"), [("s", 1), ("sab", 1), ("sxy", 2), ("ab", 2)])
def test_a_wrong_gradient_follows_the_output_if_most_of_its_calls_and_its_own_have_a_wrong_output(
    samples, count
):
    output, gradient = finding("foo", "Foo"), finding("foo", "Foo", check="grad")
    failing = [(output, sample) for sample in "sab"] + [(gradient, sample) for sample in samples]
    results = [
        Result("foo", sample, "ms", "ops.foo", "cpu", "eager", each.check, "differ", finding=each.id)
        for each, sample in failing
    ]
    assert len(causes(output, gradient, results=results)) == count


def test_rank_is_by_harm_then_by_how_common_the_op_is():
    ranked = [
        finding("softmax", **CRASH),
        finding("acosh", **CRASH),
        finding("matmul"),
        finding("addbmm"),
        finding("zeta", edge="empty", **CRASH),
        finding("amax", kind="accepts", edge="empty", leftover="varying"),
        raising("zeta", message="AttributeError: no"),
        finding("add", **NAN),
        finding("div", edge="limits"),
        raising("add", message="ValueError: x must be 2-d"),
        finding("add", kind="precision"),
        finding("cross", documented="Shapes must be the same."),
        finding("add", kind="dtype"),
        finding("mul", known=True, **CRASH),
    ]
    found = causes(*random.Random(0).sample(ranked, len(ranked)))
    assert [cause.findings for cause in found] == [[each.id] for each in ranked]
    assert [found[index].class_name for index in (0, 4, 7, 11)] == [
        "crash on ordinary inputs",
        "crash on edge inputs",
        "silent wrong answer on edge inputs",
        "porting hazard on ordinary inputs",
    ]


def test_an_id_does_not_depend_on_which_findings_a_run_has():
    root, user, other = finding("foo", "Foo", **NAN), finding("bar", "Neg", "Foo", **NAN), finding("mul")
    again = finding("Tensor.foo", "Foo", dtype="float64", sample="other", **NAN)
    [alone] = causes(again)
    assert alone.id in {cause.id for cause in causes(user, other, root)}


def test_a_cause_is_known_only_if_all_its_findings_are_and_is_shown_by_one_with_a_script():
    known, new = finding("foo", "Foo", known=True), finding("Tensor.foo", "Foo", repro="r.py")
    [cause] = causes(known, new)
    assert (cause.known, cause.findings[0], cause.repro) == (False, new.id, "r.py")


def test_aliases_share_a_topic_and_a_theme_is_one_symptom():
    found = causes(
        finding("arccos", "A"), finding("Tensor.acos", "B"), raising("mul", message="E: e", edge="empty")
    )
    assert [cause.topic for cause in found] == ["acos", "acos", "Refuses an empty tensor"]


def test_a_gross_error_stays_gross_when_shrinking_leaves_only_its_last_digit():
    shrunk = finding("foo", elements=[[[0], "1.0000001", "1.0"]], errors={"value": [1e-7, 1e-7]})
    planned = Result(
        "foo",
        "s",
        "ms",
        "ops.foo",
        "cpu",
        "eager",
        "output",
        "differ",
        finding=shrunk.id,
        detail={"errors": {"value": [4.0, 2.0]}},
    )
    assert [causes(shrunk, results=each)[0].harm for each in ([], [planned])] == [
        "imprecision",
        "silent wrong answer",
    ]


def test_a_further_derivative_follows_the_check_that_it_repeats_and_never_backward():
    gradient, lost = finding("foo", "Foo", check="grad"), finding("foo", check="backward", kind="missing")
    echo, own = finding("foo", "Foo", check="jvp", stage="grad"), finding("foo", "Foo", check="gradgrad")
    failing = [(gradient, "s"), (lost, "s"), (echo, "s"), (lost, "t"), (own, "t")]
    own.sample = "t"
    results = [
        Result(
            "foo",
            sample,
            "ms",
            "ops.foo",
            "cpu",
            "eager",
            each.check,
            "differ",
            finding=each.id,
            detail=each.detail,
        )
        for each, sample in failing
    ]
    found = causes(gradient, lost, echo, own, results=results)
    assert sorted(cause.findings for cause in found) == sorted([[gradient.id, echo.id], [lost.id], [own.id]])


def test_a_crash_that_never_showed_again_ranks_below_a_wrong_answer_on_an_edge():
    crash, wrong = finding("add", seen_once=True, label="unstable", **CRASH), finding("zeta", **NAN)
    assert [cause.findings for cause in causes(crash, wrong)] == [[wrong.id], [crash.id]]


def test_a_crash_in_a_second_order_gradient_ranks_below_an_ordinary_wrong_answer():
    crash, wrong = finding("add", check="gradgrad", **CRASH), finding("zeta")
    assert [cause.findings for cause in causes(crash, wrong)] == [[wrong.id], [crash.id]]


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ({"label": "unstable"}, "sometimes gives wrong values"),
        (
            {"kind": "subnormal", "edge": "long", "dtype": "float16"},
            "gives 0 in place of a subnormal number for long inputs in float16",
        ),
        (
            {"kind": "subnormal", "message": "it takes subnormal inputs for zero"},
            "takes subnormal inputs for zero",
        ),
        ({"check": "grad", "conditions": [["sign", "negative"]]}, "has a wrong gradient for negative inputs"),
        (
            {"manner": "doubled", "conditions": [["edge", "one-element"]]},
            "doubles its result for a one-element input",
        ),
        ({"manner": "ignored", "conditions": [["argument", "alpha", "2", "omitted"]]}, "ignores alpha=2"),
        (
            {"check": "grad", "kind": "shape", "conditions": [["rank", "3"]]},
            "gives its gradient a wrong shape for a 3-d input",
        ),
        ({"wrong": "both", "reference": "NumPy"}, "gives wrong values, and NumPy is wrong there too"),
        (
            {"kind": "default", "defaults": "dim=0", "reference": "NumPy"},
            "has another default than NumPy's dim=0",
        ),
        (
            {
                "kind": "raises",
                "error_type": "TypeError",
                "error_text": "a dump",
                "conditions": [["argument", "1", "0"]],
            },
            "raises TypeError with 0 as its second argument",
        ),
    ],
)
def test_a_title_claims_no_more_than_was_seen(given, says):
    [cause] = causes(finding("foo", "Foo", elements=[[[0], "0.0", "1.67e-05"]], **given))
    assert cause.title == f"ops.foo on ms {says}"


@pytest.mark.parametrize(
    ("given", "harm"),
    [
        ({"kind": "precision", "elements": [[[0], "1.04", "1.0"]]}, "imprecision"),
        ({"kind": "precision", "elements": [[[0], "1.12", "1.0"]]}, "silent wrong answer"),
        (
            {"elements": [[[0], "0.0", "1e-05"]], "errors": {"value": [1e-5, 1]}, "trigger": ""},
            "silent wrong answer",
        ),
        ({"kind": "aliasing", "found": "input 0"}, "silent wrong answer"),
        ({"kind": "aliasing", "found": "input 0", "is_no_op": True}, "convention"),
        ({"kind": "accepts", "leftover": "varying"}, "silent wrong answer"),
    ],
)
def test_the_class_of_a_cause(given, harm):
    assert causes(finding("foo", **given))[0].harm == harm


def test_a_clone_that_shares_its_memory_is_grave_though_it_changes_nothing():
    assert (
        causes(finding("clone", kind="aliasing", found="input 0", is_no_op=True))[0].harm
        == "silent wrong answer"
    )


@pytest.mark.parametrize(("spelling", "name"), [("ops.foo", "ops.foo"), ("function", "foo"), ("", "foo")])
def test_each_finding_of_a_cause_is_listed_by_a_name(spelling, name):
    assert scope(finding("foo", spelling=spelling)) == f"{name} on ms (cpu, eager, output, float32)"
