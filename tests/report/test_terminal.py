import itertools
from dataclasses import replace

import pytest

from difftest._data.findings import Finding
from difftest._data.manifests import INTERRUPTED
from difftest._data.options import Options
from difftest._data.results import Result
from difftest._report import terminal
from difftest._report.facts import facts
from difftest._report.tally import Ending, Tally
from difftest._report.uncompared import Uncompared
from difftest._store.run_reader import StoredRun


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({}, "Interrupted; go on with `difftest run --resume --out 'my run'`."),
        ({"kind": "fuzz"}, "Interrupted."),
        ({"pending_options": Options()}, "Interrupted."),
    ],
)
def test_only_a_run_that_can_be_resumed_is_given_the_command(with_a_run, monkeypatch, capsys, fields, advice):
    monkeypatch.chdir(with_a_run.folder)
    run = StoredRun.open((with_a_run.folder / "run").rename("my run"))
    run = replace(run, info=replace(run.info, state="interrupted", **fields))
    terminal.show(Ending(run, Tally(), [], [], INTERRUPTED))
    assert capsys.readouterr().out.splitlines()[-1].startswith(advice)


def lacking(dtype, **fields):
    given = {"op": "lerp", "sample": "s", "backend": "ms", "spelling": "", "device": "cpu", "mode": "eager"}
    given |= {"check": "output", "verdict": "unsupported", "lacks": "dtype", "message": "TypeError: raw"}
    return Result(**given | {"dtype": dtype} | fields)


def test_what_was_not_supported_is_said_in_words():
    gaps = Uncompared()
    for dtype in ("int32", "float64", "int64", "float32"):
        gaps.add(lacking(dtype))
    gaps.add(lacking("float32", verdict="agree", lacks=None))
    gaps.add(lacking("float32", lacks="gradient", reason="the op has no gradient"))
    assert list(gaps.lines(5)) == [
        "lerp on ms has no kernel for float64 or integers (4 results)",
        "lerp on ms: the op has no gradient (1 result)",
    ]


def test_a_passing_run_of_one_op_fits_a_screen(with_a_run, capsys):
    run, tally = StoredRun.open(with_a_run.folder / "run"), Tally()
    for backend, mode in itertools.product(("ms", "mindtorch", "torch"), ("eager", "graph", "lax", "pijit")):
        tally.add(lacking("float32", backend=backend, mode=mode, verdict="agree", lacks=None))
        tally.add(lacking("float32", backend=backend, mode=mode, lacks="mode", reason=f"{mode} lacks it"))
    known = [replace(run.findings()[0], known=True, reason=f"{number} " * 200) for number in range(7)]
    terminal.show(Ending(run, tally, known, [], 0))
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 18 and max(map(len, lines)) <= 200
    assert any("ms-cpu-eager,graph,lax,pijit" in line for line in lines)


def test_a_summed_table_has_a_target_that_the_run_did_not_list(with_a_run, capsys):
    run, tally = StoredRun.open(with_a_run.folder / "run"), Tally()
    for number in range(terminal.MAX_ROWS + 1):
        tally.add(lacking("float32", op=f"op{number}", backend="numpy", verdict="agree", lacks=None))
    terminal.show(Ending(run, tally, [], [], 0))
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["121", "ops", "numpy-cpu-eager", "121"] in rows


@pytest.mark.parametrize(
    ("members", "named"),
    [
        ([["own", "ops.sin"], ["own", "input.sin"]], "its other spellings"),
        ([["a", "ops.sin"], ["a", "input.sin"], ["own", "ops.sin"]], "a"),
        ([["a", "ops.sin"], ["own", "input.sin"], ["own", "ops.sin"]], "its other spellings, a"),
    ],
)
def test_a_failure_in_a_batch_names_what_else_was_compiled(members, named):
    fields = "f", "sin", "ms", "cpu", "output", "crash", None, "own", "graph", "ops.sin"
    finding = Finding(*fields, detail={"together": {"calls": members, "checks": ["output"]}})
    assert dict(facts(finding))["batch"] == f"it works alone, and failed in one compilation with {named}"
