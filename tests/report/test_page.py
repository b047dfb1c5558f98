"""The HTML report, in a real browser."""

import math

import pytest

DIFFER = {"verdict": "differ", "kind": "value"}
RESULTS = [
    {"op": "add"},
    {"op": "add", "mode": "graph"},
    {"op": "add", "backend": "mint"},
    {"op": "tanh"},
    {"op": "tanh", **DIFFER, "finding": "f0"},
    {"op": "tanh", **DIFFER, "finding": "f0", "dtype": "float16"},
    {"op": "linalg.det", "verdict": "crash", "check": "grad", "mode": "graph", "dtype": "float64"},
    {"op": "linalg.eig", "verdict": "unsupported", "message": "there is no eig"},
    {"op": "relu", **DIFFER, "known": True},
    {"op": "view", "rejected": True},
]
FINDINGS = [
    {
        "op": "tanh",
        "count": 2,
        "repro": "tanh.py",
        "command": "difftest run tanh",
        "detail": {"call": "tanh([9.0])", "expected": "[1.0]", "actual": "[0.9999]", "worst": math.inf},
        "plot": [[-1.0, 0.0], [0.5, 700.0], [9.0, math.inf], [math.nan, 1.0]],
    },
    {
        "op": "linalg.det",
        "verdict": "crash",
        "kind": None,
        "check": "grad",
        "mode": "graph",
        "dtype": "float64",
    },
    {"op": "relu", "known": True, "reason": "drops NaN"},
]
OPS, FOUND = ".op th", "#finding-list summary code"


@pytest.fixture
def show(browser, command):
    def open_report(folder, fragment=""):
        assert command("report", folder).exit_code == 0
        browser.open(folder / "report.html", fragment)
        return browser

    yield open_report
    assert browser.complaints() == []


@pytest.fixture
def page(store, show):
    folder = store(RESULTS, FINDINGS)
    (folder / "tanh.py").write_text("assert 1 < 2\n")
    return show(folder)


def test_headline_versions_and_chart(page):
    assert page.texts("h1") == ["2 new findings"]
    assert page.texts(".tiles dd") == ["6", "10", "4", "2", "1", "1"]
    assert page.texts(".versions dd") == ["mindspore 2.10.0", "torch 2.13.0"]
    assert page.texts(".backend b") == ["ms", "mint"]
    agree, differ = (float(page.style(f".bar .{state}", "width")[:-2]) for state in ("agree", "differ"))
    assert agree / differ == pytest.approx(3 / 2, rel=0.02)


def test_loads_nothing_but_itself(page):
    page.click(".finding summary")
    [request] = page.seen("Network.requestWillBeSent")
    assert request["request"]["url"].endswith("/report.html")


def test_matrix_has_a_cell_for_each_op_and_target(page):
    assert page.texts("#matrix thead th") == ["Op", "mscpu · eager", "mscpu · graph", "mintcpu · eager"]
    page.choose(search="tanh")
    assert page.texts(".op td") == ["≠ 2/3", "\N{EN DASH}", "\N{EN DASH}"]


@pytest.mark.parametrize(
    ("filters", "ops", "found"),
    [
        ({"search": " LINALG"}, ["linalg.det", "linalg.eig"], ["linalg.det"]),
        ({"search": "*.e*"}, ["linalg.eig"], []),
        ({"search": "(*["}, [], []),
        ({"verdict": "differ"}, ["relu", "tanh"], ["tanh", "relu"]),
        ({"verdict": "new"}, ["linalg.det", "tanh"], ["tanh", "linalg.det"]),
        ({"verdict": "known"}, ["relu"], ["relu"]),
        ({"verdict": "not compared"}, ["linalg.eig"], []),
        ({"dtype": "float16"}, ["tanh"], ["tanh"]),
        ({"mode": "graph"}, ["add", "linalg.det"], ["linalg.det"]),
        ({"check": "grad"}, ["linalg.det"], ["linalg.det"]),
        ({"backend": "mint"}, ["add"], []),
        ({"dtype": "float16", "verdict": "agree"}, [], []),
    ],
)
def test_filters(page, filters, ops, found):
    page.choose(**filters)
    assert (page.texts(OPS), page.texts(FOUND)) == (ops, found)
    page.click("#clear")
    assert (len(page.texts(OPS)), len(page.texts(FOUND))) == (6, 3)


def test_filters_are_kept_in_the_address(page, store, show):
    page.choose(verdict="new", search="tan")
    assert show(store(RESULTS), page.run("location.hash")).texts(OPS) == ["tanh"]


def test_not_compared_differs_from_passed_without_colour(page):
    symbols = page.texts(".legend .chip")
    assert len(set(symbols)) == len(symbols) == 9
    assert [page.style(f"td .{name}", "borderStyle") for name in ("agree", "unsupported")] == [
        "solid",
        "dashed",
    ]
    page.choose(search="eig")
    page.click(".op button")
    assert "there is no eig" in page.texts(".opened")[0]


def test_finding_shows_both_results_reproducer_and_plot(page):
    assert page.texts(".finding pre") == []
    page.click(".finding summary")
    assert page.texts(".finding pre") == [
        "tanh([9.0])",
        "[1.0]",
        "[0.9999]",
        "assert 1 < 2\n",
        "difftest run tanh",
    ]
    (x0, y0), (x1, y1) = page.run(
        "[...document.querySelectorAll('.plot circle')].map(c => [c.cx.baseVal.value, c.cy.baseVal.value])"
    )
    assert x0 < x1 and y0 > y1
    assert len(page.texts(".plot .off")) == 1


@pytest.mark.parametrize(
    "plot",
    [
        [[0.0, 0.0]],
        [[2.0, math.nan]],
        [[-1.7e308, 1.7e308], [5e-324, 1e299], [1.7e308, 2]],
        [[1e308, 1], [-1e308, 1]],
    ],
)
def test_extreme_plots_have_real_coordinates(store, show, plot):
    page = show(store([DIFFER], [{"plot": plot}]))
    page.click(".finding summary")
    drawn = page.run("document.querySelector('.plot').innerHTML")
    assert "NaN" not in drawn and "Infinity" not in drawn


def test_follows_the_colour_scheme_until_told_otherwise(page):
    colours = {}
    for scheme in ("dark", "light"):
        page.send("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        colours[scheme] = page.style("body", "backgroundColor")
    assert colours["dark"] != colours["light"]
    page.click("#theme")
    assert page.style("body", "backgroundColor") == colours["dark"]


def test_users_text_stays_text(store, show):
    text = "</script><!--<script></title><u class=mark>'\"&amp;{{ 7 * 7 }}"
    named = dict.fromkeys(("op", "backend", "device", "mode", "check", "dtype", "sample", "message"), text)
    finding = {**named, "kind": text, "edge": text, "meta": {text: text}, "repro": "r.py", "command": text}
    folder = store(
        [{**named, "verdict": "unsupported"}, {**named, **DIFFER}],
        [{**finding, "detail": {"call": text, "expected": text, "actual": "\0\x1b\ud800"}}],
        backends={text: {"versions": {text: text}, "processor": text}},
        reference=text,
        notes=[text + "\udc80"],
        problems=[text],
        stale=[{"origin": text, "reason": text}],
    )
    (folder / "r.py").write_text(text)
    page = show(folder)
    page.click(".op button")
    page.click(".opened summary")
    assert page.texts("u") == []
    assert page.texts(OPS) == page.texts(".problems li") == [text]
    assert page.texts(".opened pre") == [text, text, r"\x00\x1b\ud800", text, text]


def test_a_large_run_is_drawn_a_page_at_a_time(store, show):
    ops = [{"op": f"op{index:03}"} for index in range(900)]
    page = show(store([op | DIFFER for op in ops], ops))
    assert (len(page.texts(OPS)), len(page.texts(FOUND))) == (100, 50)
    page.click("#op-more button")
    page.click("#finding-more button:last-child")
    assert (len(page.texts(OPS)), len(page.texts(FOUND))) == (200, 900)
    page.choose(search="op899")
    assert page.texts(OPS) == page.texts(FOUND) == ["op899"]


@pytest.mark.parametrize(("results", "state"), [([], "finished"), ([{}], "interrupted")])
def test_an_incomplete_run_does_not_look_clean(store, show, results, state):
    page = show(store(results, state=state))
    assert page.texts("h1") == ["The run is incomplete"]
    assert len(page.texts(".problems li")) == 1
