import re
from dataclasses import replace

import pytest

from difftest import Result, UsageError
from difftest._checks import check_names
from difftest._data.outcomes import BackendInfo
from difftest._store.rules import load_rules
from difftest._triage.known import Known

BACKENDS = {"ms@2.10.0": BackendInfo("ms", processor="x86_64", versions={"mindspore": "2.10.0"})}
DIFFERS = Result(
    "tanh",
    "nan-0",
    "ms@2.10.0",
    "ops.tanh",
    "cpu",
    "eager",
    "output",
    "differ",
    "dtype",
    dtype="float32",
    kinds=["dtype"],
)
AGREES = replace(DIFFERS, verdict="agree", kind=None, kinds=[])
RULE = '[[known]]\nreason = "why"\nop = "tanh"\n'


@pytest.fixture
def known(tmp_path):
    def load(text):
        (tmp_path / "known.toml").write_bytes(text.encode())
        return Known(load_rules([tmp_path / "known.toml"], ["ms", "torch"], check_names()), BACKENDS)

    return load


@pytest.mark.parametrize(
    ("inside", "outside"),
    [
        ('backend = "ms"', 'backend = "torch"'),
        ('spelling = "ops.tanh"', 'spelling = "ops.Tanh()"'),
        ('versions = { mindspore = ">=2.7" }', 'versions = { mindspore = "<2.10" }'),
        ('device = "cpu"', 'device = "gpu"'),
        ('mode = ["graph", "eager"]', 'mode = "graph"'),
        ('processor = "x86_64"', 'processor = "aarch64"'),
        ('dtype = " Float32 "', 'dtype = "float64"'),
        ('check = "output"', 'check = "grad"'),
        ('kind = "dtype"', 'kind = "value"'),
        ('sample = "nan-*"', 'sample = "nan"'),
    ],
)
def test_each_field_narrows_the_scope(known, inside, outside):
    marked = known(RULE + inside).mark(DIFFERS)
    assert (marked.known, marked.verdict, marked.reason) == (True, "differ", "why")
    assert not known(RULE + outside).mark(DIFFERS).known


@pytest.mark.parametrize(
    ("inside", "outside"),
    [
        ('symptom = ["output is off", "output is 0, not *"]', 'symptom = "output is off"'),
        ("max_share = 0.25", "max_share = 0.2"),
        ("input_range = [-1, 4]", "input_range = [0, 4]"),
        ("input_range = [-inf, inf]", "input_range = []"),
        ('message = "# of # elements differ"', 'message = "# differ"'),
    ],
)
def test_each_field_narrows_the_symptom(known, inside, outside):
    detail = {
        "symptoms": {"value": ["output is 0, not a number", "output is off"]},
        "shares": {"value": 0.25},
        "input_ranges": {"value": [-0.5, 3.0]},
    }
    result = replace(DIFFERS, kind="value", kinds=["value"], message="2 of 8 elements differ", detail=detail)
    assert known(RULE + inside).mark(result).known
    assert not known(RULE + outside).mark(result).known


def test_a_known_kind_hides_neither_another_kind_nor_a_crash(known):
    rules = known(RULE + 'kind = "dtype"')
    assert not rules.mark(replace(DIFFERS, kind="value", kinds=["value", "dtype"])).known
    assert not known(RULE).mark(replace(AGREES, verdict="crash")).known


def test_a_rule_is_stale_only_if_its_scope_ran_and_nothing_in_it_differed(known):
    rules = known(RULE + 'sample = "nan-*"')
    rules.mark(replace(AGREES, sample="plain"))
    rules.mark(replace(AGREES, verdict="unsupported"))
    assert not rules.stale()
    rules.mark(AGREES)
    assert [rule.reason for rule in rules.stale()] == ["why"]
    rules.mark(DIFFERS)
    assert not rules.stale()


def test_a_file_saved_on_windows(known):
    assert known("\ufeff" + RULE.replace("\n", "\r\n\r\n")).mark(DIFFERS).known


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RULE + RULE + 'mode = "egaer"', ":7: unknown mode 'egaer'. Did you mean eager?"),
        (RULE + 'bakend = "ms"', ":4: unknown field 'bakend'. Did you mean backend"),
        (RULE + '\n[[known]]\nop = "sin"', ":5: a rule needs a reason"),
        (RULE + "dtype = 3", ":4: dtype is a string"),
        (RULE + 'versions = "2.7"', ":4: versions is a table"),
        (RULE + "max_share = 25", ":4: max_share is a number from 0 to 1"),
        (RULE + "input_range = [2, 1]", ":4: input_range is the least and the greatest"),
        (RULE + "input_range = [nan, 1]", ":4: input_range is the least and the greatest"),
        (RULE + 'input_range = "small"', ":4: input_range is the least and the greatest"),
        (RULE + "symptom = 0", ":4: symptom is a string"),
        (RULE + "kind = value", ":4: Invalid value"),
        ('\n[[rule]]\nop = "sin"', ":2: the file holds only rules"),
    ],
)
def test_a_malformed_rule_gets_its_line_and_cause(known, text, message):
    with pytest.raises(UsageError, match=re.escape("known.toml" + message)):
        known(text)
