"""Generated programs are valid, defined and repeatable."""

import re

import pytest

from difftest._data.arrays import overlap
from difftest._data.callfile import write_calls
from difftest._data.calls import is_in_place
from difftest._plan.programs.builder import TO_AN_INPUT, signature
from difftest._plan.programs.patterns import MOST_STEPS, generated, with_an_overlap


def programs(seed, count, avoided=()):
    return [generated(seed, number, number % 2 == 0, avoided)[0] for number in range(count)]


def test_the_same_seed_gives_the_same_programs():
    assert programs(1, 30) == programs(1, 30)
    assert not {program.args for program in programs(1, 30)} & {program.args for program in programs(2, 30)}
    assert all(2 <= len(program.steps) <= MOST_STEPS for program in programs(3, 200))


def test_what_is_wrong_alone_is_left_out():
    def steps(avoided):
        return [call for number in range(200) for call in generated(1, number, False, avoided)[1]]

    sine = next(signature(call) for call in steps(()) if call.op == "sin")
    assert "sin" not in {call.op for call in steps({sine})}

    def writes_to_inputs(avoided):
        all_steps = (step for program in programs(1, 200, avoided) for step in program.steps)
        return {step.op for step in all_steps if is_in_place(step.op) and step.args[0].is_input}

    assert "Tensor.copy_" in writes_to_inputs(()) - writes_to_inputs({("Tensor.copy_", TO_AN_INPUT)})


def test_inputs_overlap_only_in_the_second_call_and_one_is_written_to():
    for program in (with_an_overlap(1, number) for number in range(50)):
        first, second = program.parts()
        assert overlap(*second.arrays[:2]) and second.arrays[1].layout == "overlapping"
        assert not any(given.layout == "overlapping" for given in first.arrays)
        assert any(is_in_place(step.op) and step.args[0].name in ("x0", "x1") for step in program.steps)
    writes = {(f"Tensor.{name}", TO_AN_INPUT) for name in ("__setitem__", "copy_")}
    writes |= {
        (f"Tensor.{form.format(name)}", TO_AN_INPUT)
        for name in ("add", "sub", "mul")
        for form in ("{}_", "__i{}__")
    }
    assert with_an_overlap(1, 0, writes) is None


def test_pytorch_runs_them_all_and_gives_the_same_in_a_second_process(cli):
    write_calls(cli.folder / "calls.jsonl", [program.parts()[0] for program in programs(4, 300)])
    cli.planted(
        "run",
        "calls.jsonl",
        "--backends",
        "misderiving,torch",
        "--modes",
        "eager",
        "--checks",
        "output",
        "--out",
        "run",
    )
    assert [(row["verdict"], row.get("rejected")) for row in cli.rows()] == [("agree", None)] * 300


@pytest.mark.slow
def test_fuzzing_says_what_it_tried_and_what_it_left_out(cli):
    ended = cli(
        "fuzz",
        "--programs",
        "--backends",
        "ms,torch",
        "--modes",
        "graph",
        "--no-self-check",
        "--minutes",
        0,
        "--out",
        "run",
    )
    assert re.search(r"programs tried: 1[01]; compiled: \d+ on ms-cpu-graph", ended.stdout)
    assert re.search(r"wrong alone: .*Tensor.mul_", ended.stdout)
    assert {row["op"] for row in cli.rows()} == {"program"}


def test_fuzz_takes_either_ops_or_programs(cli):
    for arguments in ((), ("sin", "--programs")):
        ended = cli("fuzz", *arguments)
        assert (ended.returncode, "either ops" in ended.stderr) == (2, True)
