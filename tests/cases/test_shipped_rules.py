"""A shipped rule covers only the spellings and symptoms that were reproduced."""

import tomllib

import pytest

import difftest
from difftest._plan.catalogue import shipped_cases, shipped_rule_files
from difftest._workers.backends import adapter_class

KERNELS = """\
from mindspore import ops

def relu(x): return ops.relu(x)
"""
CASES = """\
from difftest import Case, array
from difftest.families import sample

def relu(variant, **options):
    nan = sample(array([float("nan"), 1.0]), edge="nan")
    return Case(f"nn.functional.relu:{variant}", nan, params="x", compare="equal", **options)

cases = [
    relu("same", ms="ops.relu"),
    relu("kernel", ms="kernels.relu"),
    relu("template", ms="ops.relu(x) + 0"),
    relu("reference", ms="ops.relu", torch="x.abs()"),
    Case("full", sample((2,), 1.5, id="kernel"), params="size, value", ms="kernels.relu(ops.full(size, value))"),
    Case("full:same", sample((2,), 1.5), op="full", ms="ops.full"),
]
"""


def rules_in(folder):
    return [
        pytest.param(rule, id=f"{path.stem}-{number}-{rule['op']}")
        for path in shipped_rule_files(folder)
        for number, rule in enumerate(tomllib.loads(path.read_text())["known"])
    ]


def listed(value):
    return [value] if isinstance(value, str) else value


@pytest.mark.parametrize("rule", [*rules_in("known"), *rules_in("deliberate")])
def test_it_names_one_op_and_only_the_catalogues_spellings_of_that(rule):
    spellings = {
        getattr(spelling, "text", spelling)
        for case in shipped_cases().values()
        if case.label == rule["op"]
        for backend in listed(rule["backend"])
        for spelling in [*case.spellings.get(backend, ()), *adapter_class(backend)().names(case.op)]
    }
    assert {*listed(rule["spelling"])} <= spellings
    assert not any("*" in spelling for spelling in listed(rule["spelling"]))


@pytest.mark.parametrize("rule", rules_in("known"))
def test_it_states_its_symptom_and_bounds_a_value_that_is_off(rule):
    symptoms = listed(rule.get("symptom") or rule["message"])
    assert all(symptom.strip("*# ") for symptom in symptoms)
    assert "kind" in rule or rule["verdict"] == "crash"
    if any(symptom.endswith("is off") for symptom in symptoms) and rule["kind"] != "nonfinite":
        assert {"max_error", "max_relative_error"} & rule.keys()


def test_a_users_case_is_covered_only_in_the_catalogues_spelling(cli):
    cli.write({"kernels.py": KERNELS, "cases.py": CASES})
    options = {"backends": "ms,torch", "modes": "eager", "checks": "output", "depth": False, "triage": False}
    run = difftest.run(cli.folder / "cases.py", **options)
    relu = [result for result in run.results if result.failing and result.op != "full"]
    assert {result.sample.partition("-")[0]: result.known for result in relu} == {
        "same": True,
        "kernel": False,
        "template": False,
        "reference": False,
    }


@pytest.mark.parametrize(("case", "is_deliberate"), [(-1, True), (-2, False)])
def test_a_users_kernel_is_no_deliberate_difference(cli, case, is_deliberate):
    cli.write({"kernels.py": KERNELS, "cases.py": f"{CASES}cases = cases[{case}]"})
    options = {"backends": "ms,torch", "modes": "eager", "checks": "output", "depth": False, "triage": False}
    [cause] = difftest.run(cli.folder / "cases.py", **options).causes
    assert bool(cause.deliberate) is is_deliberate
