"""Finding one's way in the HTML report, in a real browser: the order, the search, links, the focus and Back."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from conftest import with_planted

DIFFER = {"verdict": "differ", "kind": "value"}
MANY = [{"op": f"op{index:02}"} for index in range(60)]
TITLES = ".cause .title"


@pytest.fixture
def long_page(store, show):
    return show(store([op | DIFFER for op in MANY], MANY))


def back(page):
    history = page.send("Page.getNavigationHistory")
    entry = history["entries"][history["currentIndex"] - 1]
    page.send("Page.navigateToHistoryEntry", entryId=entry["id"])
    page.wait_for(lambda: page.run("location.href") == entry["url"])
    page.resize(1280)


def test_causes_open_by_rank_and_topics_are_a_choice(store, show):
    findings = [
        {"op": "add"},
        {"op": "mul", "kind": "precision"},
        {"op": "add", "kind": "dtype"},
        {"op": "add", "check": "grad", "edge": "nan"},
    ]
    page = show(store([DIFFER], findings))
    assert (page.texts(".rank"), page.texts(".topic")) == (["1", "2", "3", "4"], [])
    page.choose(order="topic")
    assert page.texts(".topic h3 span:first-child")[0] == "add" and page.texts("#cause-order") == ["by topic"]
    assert page.run("document.getElementById('filtered').hidden")


@pytest.mark.parametrize(
    ("search", "ops"),
    [
        ("conv*", ["nn.functional.conv2d"]),
        ("conv", ["nn.functional.conv2d"]),
        ("convention", ["cummin"]),
        ("gelu float16", ["nn.functional.gelu"]),
        ("F.gelu", ["nn.functional.gelu"]),
        ("mindspore.ops.gelu", ["nn.functional.gelu"]),
        ("torch.nn.functional.GELU  ms", ["nn.functional.gelu"]),
    ],
)
def test_the_search_takes_names_as_people_write_them(store, show, search, ops):
    findings = [
        {"op": "nn.functional.conv2d", "spelling": "ops.conv2d"},
        {"op": "cummin", "kind": "dtype"},
        {"op": "nn.functional.gelu", "spelling": "ops.gelu", "dtype": "float16"},
    ]
    page = show(store([DIFFER | finding for finding in findings], findings))
    page.choose(search=search)
    assert page.texts(".op th") == ops and len(page.texts(TITLES)) == 1


def test_under_a_filter_the_title_and_the_example_are_of_what_was_asked_for(store, show):
    nan = {"kind": "nonfinite", "edge": "nan"}
    detail = {"primitives": ["Foo"], "elements": [[[0], "1.0", "nan"]]}
    findings = [nan | {"op": op, "detail": detail | {"call": f"{op}(float32)"}} for op in ("foo", "bar")]
    in_half = DIFFER | {"op": "bar", "dtype": "float16", "finding": "f1", "detail": {"call": "bar(float16)"}}
    page = show(store([in_half], findings))
    assert [title.split()[0] for title in page.texts(TITLES)] in (["foo"], ["bar"])
    for op in ("foo", "bar"):
        page.choose(search=op)
        assert page.texts(TITLES)[0].startswith(op) and page.texts(".cause pre")[0] == f"{op}(float32)"
    page.choose(search="", dtype="float16")
    assert page.texts(TITLES)[0].startswith("bar") and page.texts(".cause pre")[0] == "bar(float16)"


def test_a_section_link_moves_the_focus_and_a_filter_keeps_the_section(long_page):
    long_page.click("nav a[data-at=ops]")
    assert long_page.run("document.activeElement.id") == "ops"
    long_page.choose(verdict="new")
    assert long_page.run("location.hash") == "#verdict=new&at=ops"


def test_typing_and_tabbing_in_the_filters_scroll_nothing(long_page):
    long_page.click("nav a[data-at=ops]")
    top = "Math.round(document.getElementById('ops').getBoundingClientRect().top)"
    before = long_page.run("scrollY")
    long_page.run("document.querySelector('[name=search]').focus()")
    for _ in range(5):
        long_page.press("Tab")
    assert before > 1000 and long_page.run("scrollY") == before
    long_page.run("document.querySelector('[name=search]').focus()")
    long_page.send("Input.insertText", text="op")
    long_page.resize(1280)
    assert long_page.run("location.hash").startswith("#search=op") and 0 < long_page.run(top) < 200


def test_a_link_to_a_cause_keeps_the_filters_and_back_finds_the_place(long_page):
    page = long_page
    page.choose(verdict="new")
    page.click("#cause-list > div > .more button:last-child")
    page.click(".cause:nth-child(50) summary")
    page.run("document.querySelector('.cause[open]').scrollIntoView()")
    place, title = page.run("scrollY"), page.texts(".cause[open] .title")
    link = page.run("document.querySelector('.cause[open] a').hash")
    assert link.startswith("#verdict=new&cause=")
    page.choose(search="op01")
    back(page)
    assert (page.run("scrollY"), page.texts(".cause[open] .title")) == (place, title)
    page.open(page.path, link)
    assert page.texts(".cause[open] .title") == title
    assert page.run("document.activeElement.parentElement.open")


def test_a_cell_that_is_mostly_not_compared_is_not_plain_green(store, show):
    lacking = {"verdict": "unsupported", "message": "no kernel"}
    page = show(store([{}, *[lacking] * 6, {"op": "mul"}]))
    assert page.texts(".op td") == ["✓ only 1 of 7no kernel", "✓ 1"]
    assert page.style(".op .partly", "borderStyle") == "dashed"


def test_the_reference_has_counts_and_no_bar_and_no_label_of_a_bar_is_cut(store, show):
    results = [*[{}] * 80, *[DIFFER] * 12, *[{"verdict": "skipped"}] * 8, DIFFER | {"backend": "torch"}]
    page = show(store(results))
    page.resize(390)
    assert len(page.texts(".backend .bar")) == 1 and "reference" in page.texts(".backend")[1]
    assert page.run(
        "[...document.querySelectorAll('.backend .bar span')].every(e => e.scrollWidth <= e.clientWidth)"
    )


def test_the_bug_report_and_the_command_are_copied_and_the_command_runs_in_an_empty_folder(
    with_a_run, show, tmp_path_factory
):
    page = show(with_a_run.folder / "run")
    page.run("navigator.clipboard.writeText = async (text) => { window.copied = text; }")
    page.click(".report summary")
    page.click(".report h4 button")
    [cause] = with_a_run.json("run/causes.json")
    assert page.run("copied") == (with_a_run.folder / "run" / cause["report"]).read_text()
    page.run(
        "[...document.querySelectorAll('h4')].find(e => e.textContent.startsWith('Run it')).lastChild.click()"
    )
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONPATH": with_planted()}
    empty = tmp_path_factory.mktemp("empty")
    ran = subprocess.run(
        ["sh", "-c", page.run("copied")], cwd=empty, env=environment, capture_output=True, text=True
    )
    assert ran.returncode == 1 and cause["id"] in ran.stdout, ran.stdout + ran.stderr


def test_the_page_of_a_bisection_links_a_regression_to_its_cause(cli, show):
    stored = os.path.join(os.path.dirname(__file__), "../promises/519e1f7/bisection")
    page = show(shutil.copytree(stored, cli.folder / "run"))
    assert page.texts("h1") == ["2 ops regressed"]
    [id, *_] = page.texts("#releases details[open] a")
    page.click("#releases details[open] a")
    assert page.run("document.activeElement.parentElement.dataset.id") == id


def test_the_page_of_a_timing_plots_each_ratio_against_the_limit(store, show):
    folder = store([{}])
    common = {
        "op": "add",
        "sample": "s",
        "spelling": "<b>add</b>",
        "target": "ms-cpu-eager",
        "check": "output",
    }
    common |= {"reference": "torch-cpu-eager", "dtype": "float32", "threads": 2, "at_most": 1.1}
    times = [
        common
        | {
            "shapes": [[size]],
            "seconds": [ratio],
            "reference_seconds": [1],
            "ratio": ratio,
            "interval": [ratio * 0.95, ratio * 1.05],
        }
        for size, ratio in ((4, 3), (4096, 0.5))
    ]
    (folder / "times.json").write_text(json.dumps(times))
    page = show(folder)
    assert page.texts("h1") == ["1 op too slow"] and page.texts("#times h3")[0].startswith(
        "<b>add</b> in float32"
    )
    assert page.texts("#times td:last-child") == ["over", "within"]
    slow, quick = page.run(
        "[...document.querySelectorAll('#times circle')].map((dot) => dot.cy.baseVal.value)"
    )
    assert slow < page.run("document.querySelector('#times .limit').points[0].y") < quick
