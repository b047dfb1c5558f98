"""A model's plots, in a real browser."""

import json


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
    assert browser.texts(".errors .name") == ["<b>norm", "pool"]
    right, wrong, worst = browser.run(
        "[...document.querySelectorAll('.errors circle')].map(c => c.cy.baseVal.value)"
    )
    assert right > wrong > worst
    assert browser.run(
        "[...document.querySelectorAll('.losses polyline')].map(each => each.points.length)"
    ) == [2, 3]
    assert "eps is 1e-7" in browser.texts("#model dd")[0]
    assert browser.complaints() == []
