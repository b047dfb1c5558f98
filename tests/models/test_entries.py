"""A target's answer in the terminal."""

from pathlib import Path

import pytest

from difftest._models import terminal
from difftest._models.entries import Entries, standing_in_words
from difftest._models.report import BackendAnswer, Culprit, ModelReport, TargetAnswer


@pytest.mark.parametrize(
    ("resolution", "words"),
    [
        (5.01e-6, " to 6e-6"),
        (2e-6 * (1 + 1e-12), " to 2e-6"),
        (9.5e-4, " to 1e-3"),
        (None, ""),
        (float("inf"), ""),
    ],
)
def test_a_resolution_is_rounded_up_to_one_digit(resolution, words):
    target = TargetAnswer("cpu", "eager", {"forward": "agrees"}, resolutions={"forward": resolution})
    assert standing_in_words(target, "forward") == f"forward agrees{words}"


def test_a_modules_new_fault_is_not_hidden_by_its_known_one():
    culprits = [
        Culprit("norm", "Norm", "forward", "a little off", known=True),
        Culprit("norm", "Norm", "backward", "far off", script="repro.py", shown_by_script=False),
    ]
    standings = {"forward": "differs", "backward": "differs", "training": "inherits"}
    target = TargetAnswer("cpu", "eager", standings, culprits=culprits, resolutions={"forward": 1e-6})
    report = ModelReport("net.py", 1, backends={"ms": BackendAnswer(["norm"], "norm", [target])})
    lines = [*terminal.answer(report), *terminal.evidence(report, Entries([], []), Path("run"))]
    assert [line.plain for line in lines] == [
        "ms (cpu, eager): forward differs, backward differs, training inherits the fault",
        "  First guilty module: norm (Norm)",
        "  far off",
        "",
        "1 guilty module on ms (cpu, eager), as they ran:",
        "1. norm (Norm), forward (known): a little off",
        "2. norm (Norm), backward: far off",
        "   script  run/repro.py (it does not show this difference)",
    ]
