import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest._data.callfile import decode_call
from difftest.families import Context
from difftest_cases import fallback, sampling
from difftest_cases._opinfo import FINITE, drawn, given, op

pytestmark = pytest.mark.slow

NAMES = [
    "flip", "max.reduction_with_dim", "where", "polygamma", "einsum", "nn.functional.embedding", "gather",
    "nn.functional.nll_loss", "arange", "view_as_real", "swapaxes", "amax", "nn.functional.avg_pool2d", "cat",
    "no_such_op",
]  # fmt: skip
# Frameworks stay out of the test's own process.
SCRIPT = """
import json, sys, torch
from difftest_backends.torch import opinfo
from difftest._data.callfile import decode_call
names = sys.argv[1:]
first = {name: opinfo.samples(name) for name in names}
torch.rand(3)
again = {name: opinfo.samples(name) for name in reversed(names)}
rejected = {name: [opinfo._is_rejected(decode_call(line, None)) for line in first[name]] for name in names}
opinfo._database.cache_clear()
del sys.modules["torch.testing._internal.common_methods_invocations"].op_db
try:
    opinfo.samples("flip")
except opinfo.OpInfoChanged as error:
    changed = str(error)
deterministic = torch.are_deterministic_algorithms_enabled()
print(json.dumps(dict(first=first, again=again, rejected=rejected, changed=changed, mode=deterministic)))
"""


@pytest.fixture(scope="module")
def read():
    done = subprocess.run([sys.executable, "-c", SCRIPT, *NAMES], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def calls(read):
    return {name: [decode_call(line, Path()) for line in lines] for name, lines in read["first"].items()}


def samples_of(case, calls, seed=0):
    context = Context(case.name, case.op, seed, False, lambda backend, source, name: calls.get(name, []))
    return [call for family in case.samples for call in family(context)]


def test_samples_do_not_depend_on_what_ran_before(read):
    assert read["first"] == read["again"]
    assert read["mode"] is False


def test_torch_takes_the_valid_samples_and_rejects_the_invalid(read, calls):
    # `where`, `polygamma`, `einsum` and `embedding` pass only if OpInfo's argument order was corrected.
    for name in NAMES[:-1]:
        assert calls[name], name
        assert read["rejected"][name] == [call.edge == "invalid" for call in calls[name]], name
    assert any(call.id == "opinfo-invalid-0" for call in calls["gather"])


def test_an_unknown_op_has_no_samples(calls):
    assert calls["no_such_op"] == []


def test_samples_are_few_and_have_their_own_ids(calls):
    for found in calls.values():
        assert len({call.id for call in found}) == len(found) <= 20
    counts = Counter(call.dtype for call in calls["amax"] if call.edge != "invalid")
    assert counts == {"float32": 12, "int64": 4}


def test_variants_aliases_and_other_dtypes(calls):
    assert {call.op for call in calls["max.reduction_with_dim"]} == {"max"}
    assert {call.op for call in calls["swapaxes"]} == {"swapaxes"}
    assert {call.dtype for call in calls["view_as_real"]} == {"complex64"}


def test_a_factory_loses_its_device_but_keeps_its_dtype(calls):
    keywords = {name for call in calls["arange"] for name in call.kwargs}
    assert "dtype" in keywords
    assert not keywords & {"device", "requires_grad", "out"}


def test_edges_are_named(calls):
    valid = [call for call in calls["amax"] + calls["flip"] if call.edge != "invalid"]
    assert {call.edge for call in valid} == {"", "0-d", "empty"}
    for call in valid:
        [x] = call.arrays
        assert call.edge == ("empty" if not x.size else "" if x.shape else "0-d")


def test_class_weights_are_not_differentiated(calls):
    weighted = [call for call in calls["nn.functional.nll_loss"] if "weight" in call.kwargs]
    assert weighted
    assert all(call.kwargs["weight"].constant and call.args[0].differentiable for call in weighted)


def test_a_changed_api_is_named(read):
    assert "private API" in read["changed"]
    assert "op_db" in read["changed"]


def test_a_case_adds_edges_to_what_it_keeps(calls):
    case = op("flip", FINITE, keep=lambda call: call.dtype == "float32")
    made = samples_of(case, calls)
    assert {call.dtype for call in made if call.arrays} == {"float32", "float64", "float16"}
    assert "noncontiguous" in {call.edge for call in made}
    assert "nan" not in {call.edge for call in made}


def test_a_case_has_its_own_samples_without_torch():
    case = op("mm", FINITE, given(drawn(2, 2), drawn(2, 2)))
    first = samples_of(case, {})[0]
    assert first.args[0] != first.args[1]
    assert first == samples_of(case, {})[0] != samples_of(case, {}, seed=1)[0]


def test_the_fallback_borrows_and_does_not_compare_random_values(calls):
    assert samples_of(fallback("cat"), calls) == calls["cat"]
    assert fallback("cat").compare == "close"
    assert fallback("empty_permuted").compare == fallback("poisson").compare == "random"
    assert fallback("nn.functional.poisson_nll_loss").compare == "close"


@pytest.mark.parametrize(
    ("name", "args", "good", "bad"),
    [
        ("randint", (2, 5, (3,)), [2, 4, 3], [2, 5, 3]),
        ("rand", (2,), [0, 0.5], [0.5, 1]),
        ("bernoulli", (np.array([0, 0.5, 1]),), [0, 1, 1], [1, 1, 1]),
        ("multinomial", (np.ones(3), 3), [2, 0, 1], [2, 0, 2]),
    ],
)
def test_promises_of_random_ops_can_be_broken(name, args, good, bad):
    [promise] = [case.promise for case in sampling.distributions if case.name == name]
    assert all(np.all(part) for part in promise(np.array(good), *args))
    assert not all(np.all(part) for part in promise(np.array(bad), *args))


def test_mindspore_is_spelled_by_meaning_and_its_defaults_show(tmp_path):
    # By name, each of these would reach another op or put its arguments in other places.
    respelled = ["transpose", "gather", "diag", "zeros", "nn.functional.conv2d", "nn.functional.embedding"]
    with_defaults = ["flatten", "std", "nn.functional.avg_pool2d", "nn.functional.smooth_l1_loss"]
    run = difftest.run(
        *respelled,
        *with_defaults,
        backends=["ms", "torch"],
        modes=["eager"],
        checks=["output"],
        dtypes=["float32", "int64"],
        known=False,
        triage=False,
        jobs=1,
        out=tmp_path / "run",
    )
    assert not [result for result in run.results if result.verdict == "error"]
    assert any(result.sample.startswith("opinfo-") for result in run.results)
    seen = {name: set() for name in respelled + with_defaults}
    for result in run.results:
        if result.sample.startswith("given") and not result.edge and result.verdict != "unsupported":
            seen[result.op].add(result.kind or result.verdict)
    assert seen == {name: {"agree", "default"} if name in with_defaults else {"agree"} for name in seen}
