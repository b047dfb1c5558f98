"""A model's plots, in a real browser."""

import json
import re

import pytest


def test_the_page_plots_error_by_layer_and_loss_by_step(store, command, browser):
    folder = store([{}], digest="model")
    errors = [["stem", 1e-7, 1e-6], ["<b>norm", 1e-2, 1e-6], ["pool", None, 1e-6]]
    standings = {"forward": "differs", "backward": "agrees", "training": "not compared"}
    culprit = {
        "module": "<b>norm",
        "kind": "LayerNorm",
        "phase": "forward",
        "message": "off",
        "why": "eps is 1e-7",
    }
    target = {"device": "cpu", "mode": "eager", "standings": standings, "culprits": [culprit]}
    target |= {"errors": {"forward": errors}, "losses": [2.0, 1.9, None]}
    report = {
        "format": 1,
        "model": "net.py",
        "steps": 2,
        "losses": [2.0, 1.0, 0.5],
        "backends": {"ms": {"targets": [target]}},
    }
    (folder / "model.json").write_text(json.dumps(report))
    command("report", folder)
    browser.open(folder / "report.html")
    assert browser.texts("#model .chip") == [
        "≠ forward differs",
        "✓ backward agrees",
        "» training not compared",
    ]
    assert browser.texts("ol.guilty .name") == ["<b>norm", "pool"]
    right, wrong, worst = browser.run(
        "[...document.querySelectorAll('.errors circle')].map(c => c.cy.baseVal.value)"
    )
    assert right > wrong > worst
    assert browser.run(
        "[...document.querySelectorAll('.losses polyline')].map(each => each.points.length)"
    ) == [3, 2]
    assert "eps is 1e-7" in browser.texts("#model dd")[0]
    assert browser.complaints() == []


def test_the_page_gives_resolutions_inherited_faults_and_both_lines(store, command, browser):
    folder = store([{}], digest="model")
    culprit = {"module": "norm", "kind": "Norm", "phase": "backward", "message": "off", "script": "repro.py"}
    culprit |= {"line": "port.py:3", "code": "Net()", "shown_by_script": False}
    culprit |= {"library_line": "lib/a.py:9", "library_code": "def construct(self):"}
    standings = {"forward": "agrees", "backward": "differs", "training": "inherits"}
    target = {"device": "cpu", "mode": "eager", "standings": standings, "resolutions": {"forward": 5.1e-6}}
    backends = {"ms": {"targets": [{**target, "culprits": [culprit]}]}}
    (folder / "model.json").write_text(
        json.dumps({"format": 1, "model": "a.py", "steps": 1, "backends": backends})
    )
    command("report", folder)
    browser.open(folder / "report.html")
    assert browser.texts("#model .chip")[::2] == ["✓ forward agrees to 6e-6", "≠ training inherits the fault"]
    assert browser.texts("#model dd")[0].splitlines()[1:] == [
        "In the library, lib/a.py:9: def construct(self):",
        "port.py:3: Net()",
        "Script: repro.py (it does not show this difference)",
    ]
    assert browser.complaints() == []


def test_the_page_has_a_table_of_architecture_by_phase(store, command, browser):
    folder = store([{}], digest="models")
    right = {
        "name": "Right",
        "backend": "ms",
        "forward": "agrees",
        "backward": "agrees",
        "stand_ins": ["mint.arange"],
    }
    wrong = {"name": "<b>Wrong", "backend": "ms", "first": "norm", "forward": "differs", "silent": True}
    (folder / "models.json").write_text(
        json.dumps([right, wrong | {"reason": "norm: off", "line": "a.py:3"}])
    )
    command("report", folder)
    browser.open(folder / "report.html")
    assert browser.texts("#architectures tbody th") == ["<b>Wrong", "Right"]
    assert browser.texts("#architectures .agree") == ["agrees", "agrees"]
    assert browser.texts("#architectures .skipped") == ["not compared"] * 3
    assert "mint.arange" in browser.texts("#architectures .note")[0]
    assert browser.complaints() == []


def page_of(store, show, targets, losses=(), findings=()):
    folder = store([{"op": "norm"}, {"op": "(model)", "mode": "graph"}], findings, digest="model")
    report = {
        "format": 1,
        "model": "net.py",
        "steps": 2,
        "losses": losses,
        "backends": {"ms": {"targets": targets}},
    }
    (folder / "model.json").write_text(json.dumps(report))
    return show(folder)


EAGER = {"device": "cpu", "mode": "eager", "standings": {"training": "differs"}, "culprits": []}


@pytest.mark.parametrize(
    ("losses", "curve", "words"),
    [
        (
            [2.0, 1.000001, 0.5],
            {},
            ["agrees. Over 2 steps it stays within 1e-06", "drifts by 2e-06", "is within the 0.5%"],
        ),
        (
            [2.0, 1.0, 0.53],
            {"parts_at": 2},
            ["after 2 steps the loss is 0.53", "on average by 2%, which is not within"],
        ),
        (
            [2.0, None, None],
            {"parts_at": 1},
            ["after 1 step the loss is not finite, and PyTorch's in float64 is 1."],
        ),
        ([2.0, 1.0, 0.5], {"drift": None}, ["cannot be judged"]),
    ],
)
def test_it_says_whether_the_losses_match_and_shows_both(store, show, losses, curve, words):
    target = EAGER | {"losses": losses, "curve": {"drift": 2e-6, "allowed": 6e-6} | curve}
    page = page_of(store, show, [target], [2.0, 1.0, 0.5])
    [verdict] = page.texts(".loss-verdict")
    assert all(part in verdict for part in words), verdict
    assert page.texts(".numbers tr:last-child td")[::2] == ["2", "0.5"]
    widths = [float(page.style(f".losses .{name}", "strokeWidth")[:-2]) for name in ("own", "right")]
    assert widths[1] > 3 * widths[0]


def test_on_a_phone_the_text_of_a_plot_keeps_its_size(store, show):
    errors = {"forward": [["stem", 1e-7, 1e-6], ["norm", 1e-2, 1e-6]]}
    page = page_of(store, show, [EAGER | {"errors": errors, "losses": [2.0, 1.0]}], [2.0, 1.0])
    page.resize(390)
    boxes = page.run(
        "[...document.querySelectorAll('.plot text')].map(e => e.getBoundingClientRect().toJSON())"
    )
    assert boxes and all(box["height"] >= 11 and box["left"] >= 0 and box["right"] <= 390 for box in boxes)


def test_it_speaks_of_modules_and_has_the_line_and_the_command(store, show):
    finding = {"op": "norm", "detail": {"layer": "Norm"}, "command": "difftest model net.py"}
    finding["meta"] = {"source": "port.py:3", "code": "self.norm = Norm()"}
    page = page_of(
        store,
        show,
        [EAGER | {"mode": "graph", "standings": {"forward": "differs"}}, EAGER],
        findings=[finding],
    )
    text = page.run("document.querySelector('main').innerText + document.querySelector('nav').innerText")
    assert not re.search(r"\b[Oo]ps?\b|samples ran", text)
    assert page.texts("#model .chip")[0] == "≠ forward differs as in eager mode"
    assert "port.py:3: self.norm = Norm()" in page.texts(".cause dd")
    assert page.texts("#model .source") == page.texts(".cause .source") == ["difftest model net.py"]
