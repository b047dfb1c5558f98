"""A program as a line of a call file."""

import json
from pathlib import Path

import pytest

from conftest import tensor
from difftest import UsageError
from difftest._data.callfile import encode_call, read_calls
from difftest._data.calls import Ref
from difftest._plan.catalogue import Catalogue

X = tensor([2.0, -1.0])
ADD = {"name": "y", "op": "add", "args": [{"ref": "x0"}, 0.5]}


def read(tmp_path, *lines):
    path = tmp_path / "calls.jsonl"
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return list(read_calls(path, Catalogue().resolve))


def test_names_are_replaced_arrays_become_inputs_and_the_last_step_is_returned(tmp_path):
    last = {"name": "import os; z", "op": " torch.Mul", "args": [{"ref": " y "}, X]}
    [program] = read(tmp_path, {"args": [X], "steps": [ADD, last]})
    assert (program.op, len(program.args), program.returns) == ("program", 2, (Ref("v1"),))
    assert (program.steps[1].op, program.steps[1].args) == ("mul", (Ref("v0"), Ref("x1")))
    assert read(tmp_path, encode_call(program)) == [program]


def test_a_name_that_is_given_again_means_the_latest_value(tmp_path):
    [program] = read(
        tmp_path, {"args": [X], "steps": [ADD, {**ADD, "args": [{"ref": "y"}, 1]}], "returns": "y"}
    )
    assert (program.steps[1].args[0], program.returns) == (Ref("v0"), (Ref("v1"),))


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ({"steps": []}, "steps is a list of 1 to 256 steps"),
        ({"steps": [ADD] * 257}, "steps is a list of 1 to 256 steps"),
        ({"steps": [ADD], "op": "add"}, "a program has steps, so op belongs to one of those"),
        ({"steps": [ADD], "args": [1]}, "a program's args are arrays"),
        ({"steps": [ADD], "returns": ["z"]}, "unknown input or earlier step 'z'"),
        ({"steps": [ADD], "returns": []}, "returns is a list of the names"),
        (
            {"steps": [ADD, {**ADD, "args": [{"ref": "later"}]}]},
            "step 2: unknown input or earlier step 'later'",
        ),
        ({"steps": [ADD, "add"]}, "step 2: a step is an object"),
        ({"steps": [{**ADD, "arg": []}]}, "step 1: unknown field 'arg'"),
        ({"steps": [{**ADD, "op": "os.system"}]}, "step 1: unknown op 'os.system'"),
        ({"steps": [{**ADD, "kwargs": {"a=1": 1}}]}, "step 1: 'a=1' is not the name of an argument"),
        ({"steps": [{**ADD, "op": "="}]}, "step 1: the op = takes one ref"),
        ({"steps": [{**ADD, "op": "nn.ReLU"}]}, "step 1: a step is a function, a method or an operator"),
        ({"steps": [{**ADD, "op": "rand_like"}]}, "step 1: rand_like has more than one right result"),
        (
            {"steps": [ADD], "again": {"value": 2.5, "then": [1.0]}},
            "the number 2.5, which is not among the arguments",
        ),
        ({"steps": [ADD], "again": {"value": 0.5, "then": ["1"]}}, "again takes from 2 to 64 numbers"),
        ({"op": "add", "returns": ["y"]}, "returns goes with steps"),
        ({"op": "program"}, "unknown op 'program'"),
        ({"op": "add", "args": [X, {"ref": "x1"}]}, "there is no 'x1'"),
        ({"op": "sin", "args": [{**X, "layout": "expanded"}]}, "the layout expanded needs equal rows"),
        (
            {"op": "add", "args": [X, {**X, "layout": "overlapping"}]},
            "an overlapping array starts with the rows",
        ),
    ],
)
def test_a_malformed_line_is_refused_with_its_number(tmp_path, line, told):
    with pytest.raises(UsageError) as refusal:
        read(tmp_path, {"op": "sin", "args": [X]}, {"args": [X], **line})
    assert "calls.jsonl:2: " in str(refusal.value) and told in str(refusal.value)


def test_the_examples_are_valid_and_the_docs_list_each(cli):
    root = Path(__file__).parents[2]
    files = sorted(root.glob("examples/*_bugs.jsonl"))
    assert len(files) == 2 and cli("list", *files).returncode == 0
    ids = [json.loads(line)["id"] for path in files for line in path.read_text().splitlines()]
    assert [id for id in ids if f"| `{id}` |" not in (root / "docs/programs.md").read_text()] == []
