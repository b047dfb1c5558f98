"""The layer mechanism and the view cases, on the real frameworks."""

from dataclasses import replace

import pytest

import difftest
from difftest import Case
from difftest._data.case import spellings_of
from difftest.families import Context
from difftest_cases import layers, loss_layers, sequence_layers, views

BACKENDS = ["ms", "mindtorch", "torch"]
CASES = {
    case.name: case
    for module in (layers, loss_layers, sequence_layers)
    for value in vars(module).values()
    for case in (value if isinstance(value, list) else [value])
    if isinstance(case, Case)
}


def calls_of(case):
    context = Context(case.name, case.op, 0, False, lambda *_: [])
    return [call for family in case.samples for call in family(context)]


def narrowed(name, *ids, change=lambda call: call):
    """The shipped case, with only these float32 samples."""
    case = Case(name)
    vars(case).update(vars(CASES[name]))
    calls = [change(call) for call in calls_of(case) if call.id in ids and call.dtype == "float32"]
    case.samples = (lambda _: calls,)
    return case


def run(folder, *cases, modes=("eager",), backends=BACKENDS):
    options = {"checks": ["output", "grad"], "known": False, "triage": False, "jobs": 1, "out": folder}
    results = difftest.run(*cases, backends=backends, modes=list(modes), depth=False, **options).results
    return [result for result in results if result.backend != "torch"]


@pytest.fixture(scope="module")
def eager(tmp_path_factory):
    def without_bias(call):
        return replace(call, kwargs={**call.kwargs, "state": {"weight": call.kwargs["state"]["weight"]}})

    return run(
        tmp_path_factory.mktemp("eager"),
        narrowed("nn.BatchNorm3d", "momentum", "momentum-eval"),
        narrowed("nn.LayerNorm", "two-axes", "defaults"),
        narrowed("nn.TransformerDecoderLayer", "plain"),
        narrowed("nn.MultiheadAttention", "causal"),
        narrowed("nn.Linear", "batch", change=without_bias),
        "write_through_row",
        views.augment_an_alias,
    )


def verdicts(results, op, check=None, sample=""):
    return {
        (result.backend, result.kind or result.verdict)
        for result in results
        if result.op == op and check in (None, result.check) and result.sample.startswith(sample)
    }


AGREED = {("ms", "agree"), ("mindtorch", "agree")}


@pytest.mark.parametrize("op", ["nn.BatchNorm3d", "nn.TransformerDecoderLayer"])
def test_state_reaches_parameters_of_other_names(eager, op):
    assert verdicts(eager, op) == AGREED


def test_a_default_that_differs_is_shown_as_one(eager):
    assert verdicts(eager, "nn.LayerNorm", sample="two-axes") == AGREED
    assert verdicts(eager, "nn.LayerNorm", sample="defaults-float32") == {
        ("ms", "default"),
        ("mindtorch", "agree"),
    }


def test_mindtorch_inverts_a_boolean_attention_mask(eager):
    assert verdicts(eager, "nn.MultiheadAttention") == {("ms", "agree"), ("mindtorch", "value")}


def test_a_parameter_left_to_chance_is_not_compared(eager):
    assert verdicts(eager, "nn.Linear") == {("ms", "skipped"), ("mindtorch", "skipped")}


def test_writes_through_views(eager):
    assert verdicts(eager, "write_through_row", "output") == AGREED
    assert verdicts(eager, "augment_an_alias", "output") == {("ms", "value"), ("mindtorch", "value")}


@pytest.mark.slow
def test_compiled_gradients_and_running_statistics(tmp_path):
    # The first keeps its weight in another shape on ms; the last has gradients that a view would spoil.
    cases = narrowed("nn.Conv1d", "padded"), narrowed("nn.BatchNorm1d", "momentum")
    results = run(tmp_path, *cases, narrowed("nn.GRUCell", "from-zeros"), modes=["graph"])
    assert verdicts(results, "nn.Conv1d") == verdicts(results, "nn.BatchNorm1d") == AGREED
    assert ("mindtorch", "agree") in verdicts(results, "nn.GRUCell", "grad")


def test_running_statistics_are_compared(tmp_path):
    case = narrowed("nn.BatchNorm2d", "momentum")
    case.spellings = {"ms": ("nn.BatchNorm2d(num_features, eps=eps, momentum=momentum)",)}
    [output] = [
        result for result in run(tmp_path, case, backends=["ms", "torch"]) if result.check == "output"
    ]
    assert (output.kind, output.detail["where"]) == ("value", "output[1]")


def test_every_call_has_exactly_one_spelling_on_ms():
    assert len({case.op for case in CASES.values()}) >= 30
    for case in CASES.values():
        for call in calls_of(case):
            spellings = spellings_of(case, "ms", call)
            assert len(spellings) == 1 and bool(spellings[0]) == ("ms" in case.spellings), (case, call.id)
