"""The HTML report, in a real browser."""

import math
import subprocess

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
        "detail": {
            "call": "tanh([9.0])",
            "expected": "[1.0]",
            "actual": "[0.9999]",
            "worst": math.inf,
            "index": [0],
            "tolerance": "none",
        },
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
OPS, TOPICS = ".op th", ".topic h3 span:first-child"


def listed(page):
    """The op that each cause's title names."""
    return [title.split()[0].rpartition(".")[2] for title in page.texts(".cause .title")]


@pytest.fixture
def page(store, show):
    folder = store(RESULTS, FINDINGS)
    (folder / "tanh.py").write_text("assert 1 < 2\n")
    return show(folder)


def test_headline_versions_and_chart(page):
    assert page.texts("h1") == ["2 new causes"]
    assert page.texts(".tiles dd") == ["6", "10", "4", "2", "1", "2"]
    assert page.texts(".versions dd") == ["mindspore 2.10.0", "torch 2.13.0"]
    assert page.texts(".backend > div > b") == ["ms", "mint"]
    agree, differ = (
        float(page.style(f".backend .bar .{state}", "width")[:-2]) for state in ("agree", "differ")
    )
    assert agree / differ == pytest.approx(3 / 2, rel=0.02)


def test_loads_nothing_but_itself(page):
    page.click(".cause summary")
    [request] = page.seen("Network.requestWillBeSent")
    assert request["request"]["url"].endswith("/report.html")


def test_matrix_has_a_cell_for_each_op_and_target(page):
    assert page.texts("#matrix thead th") == ["op", "mscpu · eager", "mscpu · graph", "mintcpu · eager"]
    page.choose(search="tanh")
    untried = "∅ not comparedNone of its samples ran on this target."
    assert page.texts(".op td") == ["≠ 2/3", untried, untried]


@pytest.mark.parametrize(
    ("filters", "ops", "found"),
    [
        ({"search": " LINALG"}, ["linalg.det", "linalg.eig"], ["det"]),
        ({"search": "*.e*"}, ["linalg.eig"], []),
        ({"search": "(*["}, [], []),
        ({"verdict": "differ"}, ["relu", "tanh"], ["tanh", "relu"]),
        ({"verdict": "new"}, ["linalg.det", "tanh"], ["det", "tanh"]),
        ({"verdict": "known"}, ["relu"], ["relu"]),
        ({"verdict": "not compared"}, ["linalg.eig", "view"], []),
        ({"dtype": "float16", "verdict": "differ"}, ["tanh"], ["tanh"]),
        ({"mode": "graph", "verdict": "agree"}, ["add"], []),
        ({"check": "grad", "verdict": "new"}, ["linalg.det"], ["det"]),
        ({"backend": "mint", "verdict": "agree"}, ["add"], []),
        ({"dtype": "float16", "verdict": "agree"}, [], []),
    ],
)
def test_filters(page, filters, ops, found):
    page.choose(**filters)
    assert (page.texts(OPS), listed(page)) == (ops, found)
    page.click("#clear")
    assert (len(page.texts(OPS)), len(listed(page))) == (6, 3)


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
    assert page.texts(".cause pre") == []
    page.click(".cause:nth-child(2) summary")
    assert page.texts(".cause pre") == ["tanh([9.0])", "[1.0]", "[0.9999]", "assert 1 < 2\n"]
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
    assert page.texts(".opened pre") == [text, text, r"\x00\x1b\ud800", text]


def test_a_large_run_is_drawn_a_page_at_a_time(store, show):
    ops = [{"op": f"op{index:03}"} for index in range(900)]
    page = show(store([op | DIFFER for op in ops], ops))
    assert (len(page.texts(OPS)), len(listed(page))) == (100, 40)
    page.click("#op-more button")
    page.click("#cause-list > div > .more button:last-child")
    assert (len(page.texts(OPS)), len(listed(page))) == (200, 900)
    page.choose(search="op899")
    assert page.texts(OPS) == listed(page) == ["op899"]


@pytest.mark.parametrize(("results", "state"), [([], "finished"), ([{}], "interrupted")])
def test_an_incomplete_run_does_not_look_clean(store, show, results, state):
    page = show(store(results, state=state))
    assert page.texts("h1") == ["The run is incomplete"]
    assert len(page.texts(".problems li")) == 1


def test_it_opens_on_causes_with_the_crash_first(page):
    assert page.run("document.querySelector('section').id") == "causes"
    assert (
        page.texts(".cause .title")[0]
        == "linalg.det on ms in graph mode kills the process in its gradient for float64 inputs"
    )


def test_an_op_that_was_never_tried_in_a_dtype_says_so(page):
    page.choose(dtype="float16", search="add")
    assert page.texts(OPS) == ["add"]
    assert page.texts(".op td") == ["∅ not comparedIt has no sample in float16. Its samples are in float32."]


def test_a_cell_where_both_sides_reject_is_not_green_and_gives_the_reason(store, show):
    page = show(store([{"rejected": True, "message": "both raise: the shapes differ"}, {"op": "mul"}]))
    assert "the shapes differ" in page.texts(".op td")[0]
    assert page.style(".op .rejected", "backgroundColor") != page.style(".op .agree", "backgroundColor")


def test_a_link_in_the_header_keeps_the_filter_and_back_undoes_it(page):
    page.choose(verdict="new")
    page.click("nav a[data-at=ops]")

    def history():
        return page.send("Page.getNavigationHistory")["entries"]

    page.wait_for(lambda: history()[-1]["url"].endswith("#verdict=new&at=ops"))
    assert page.texts(OPS) == ["linalg.det", "tanh"]
    page.send(
        "Page.navigateToHistoryEntry",
        entryId=[each for each in history() if "#" not in each["url"]][-1]["id"],
    )
    page.wait_for(lambda: len(page.texts(OPS)) == 6)
    assert page.run("document.getElementById('filtered').hidden")


def test_a_filtered_link_looks_filtered(store, show):
    page = show(store(RESULTS, FINDINGS), "#verdict=new&search=tan")
    assert page.texts("#filtered")[0].startswith("Filtered by search “tan”, verdict “new”: 1 cause and 1 op.")
    assert page.run("[...document.querySelectorAll('#filters .set')].map(each => each.value)") == [
        "tan",
        "new",
    ]


@pytest.mark.parametrize("search", ["F1", "ops.Special", "inner_size", "kills the process"])
def test_search_finds_ids_spellings_messages_and_titles(store, show, search):
    crash = {
        "op": "det",
        "verdict": "crash",
        "kind": None,
        "spelling": "ops.special",
        "message": "inner_size is zero",
    }
    page = show(store([{"op": "det", "verdict": "crash"}, DIFFER], [{}, crash]))
    page.choose(search=search)
    assert (listed(page), page.texts(OPS)) == (["special"], ["det"])


@pytest.mark.parametrize("width", [390, 760, 1280])
def test_nothing_is_cut_off_and_the_focus_stays_in_view(store, show, width):
    ops = [
        {"op": f"nn.functional.a_rather_long_name_{index}", "message": "long " * 60} for index in range(30)
    ]
    results = [op | DIFFER | {"mode": mode} for op in ops for mode in ("eager", "graph", "lax", "pijit")]
    page = show(store(results, [op | {"detail": {"call": "x" * 300}} for op in ops]))
    page.resize(width)
    page.click(".cause summary")
    page.click(".op button")
    assert page.run("document.documentElement.scrollWidth") <= width
    if width < 900:
        assert (
            page.run(
                "Math.max(...[...document.querySelectorAll('main *')].map(e => e.getBoundingClientRect().right))"
            )
            <= width
        )
    page.run("[...document.querySelectorAll('.op button')].at(-1).focus()")
    covered = """(() => { const e = document.activeElement, box = e.getBoundingClientRect();
        return !e.contains(document.elementFromPoint(box.left + 5, box.top + Math.min(box.height / 2, 8))); })()"""
    for _ in range(45):
        page.press("Tab", shift=True)
        assert not page.run(covered), page.run("document.activeElement.textContent")


def test_a_long_script_is_copied_whole_and_the_command_needs_no_folder(store, show):
    folder = store([DIFFER], [{"repro": "r.py"}], options={"backends": ["ms", "torch"], "reference": "torch"})
    script = "".join(f"line_{number} = {number}\n" for number in range(9000))
    (folder / "r.py").write_text(script)
    (folder / "findings" / "f0").mkdir(parents=True)
    (folder / "findings" / "f0" / "call.jsonl").write_text('{"op": "add", "args": ["it\'s"]}\n')
    page = show(folder)
    page.run("navigator.clipboard.writeText = async (text) => { window.copied = text; }")
    page.click("h4 button")
    assert page.run("copied") == script
    writing, running = page.texts(".source")[1].splitlines()
    subprocess.run(["sh", "-c", writing], cwd=folder, check=True)
    assert (folder / "f0.jsonl").read_text() == (folder / "findings" / "f0" / "call.jsonl").read_text()
    assert (
        running == "difftest run ./f0.jsonl --backends ms,torch --devices cpu --modes eager --checks output"
    )


def test_equal_texts_give_way_to_the_elements_and_gradients_are_named(store, show):
    detail = {
        "call": "f(x)",
        "expected": "[1, ...]",
        "actual": "[1, ...]",
        "elements": [[[7], "0.5", "0.25"]],
    }
    page = show(store([DIFFER], [{"check": "grad", "detail": detail}]))
    assert page.texts(".cause pre") == ["f(x)"]
    assert page.texts(".numbers td") == ["[7]", "0.5", "0.25"]
    assert "Elements of the gradient that differ" in page.texts(".cause h4")
