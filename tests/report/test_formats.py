"""`difftest report`: its files, JUnit XML and Markdown."""

import json
import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from difftest._data.errors import UsageError
from difftest._data.op_families import distinct_name
from difftest._report.html import MAX_POINTS
from difftest._report.markdown import MAX_SUMMARY

DIFFER = {"verdict": "differ", "kind": "value"}
AWKWARD = [
    "a|b",
    "`x` ``y``",
    "<b>&amp;]]>",
    "[a](b) *c* @d",
    "a\\",
    "a\\|b",
    "# x\n\n- y",
    "\0\x1b[2J\ud800\uffff",
]


def parsed(markdown):
    html = MarkdownIt().enable("table").render(markdown)
    return ElementTree.fromstring(f"<body>{html}</body>")


def rows(table):
    return [["".join(cell.itertext()) for cell in row] for row in table.iter("tr")]


def details(page):
    return json.loads(re.search('id="detail-data"[^>]*>(.*)</script>', page)[1])


def test_the_page_goes_into_the_run_unless_named(store, command, tmp_path):
    folder = store([{}])
    command("report", folder, "--out", tmp_path / "new" / "page.html")
    assert not (folder / "report.html").exists()
    assert str(folder / "report.html") in command("report", folder).output
    assert (folder / "report.html").read_bytes() == (tmp_path / "new" / "page.html").read_bytes()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("results.jsonl", "belongs to the run"),
        (".", "is a folder"),
        ("report.html", "two reports"),
        ("run.json/junit.xml", "cannot write"),
    ],
)
def test_a_bad_destination_loses_nothing(store, command, name, message):
    folder = store([{}])
    before = (folder / "results.jsonl").read_bytes()
    with pytest.raises(UsageError, match=message):
        command("report", folder, "--junit", folder / name)
    assert (folder / "results.jsonl").read_bytes() == before


def test_a_damaged_run_names_its_line(store, command, tmp_path):
    with pytest.raises(UsageError, match="is not a run"):
        command("report", tmp_path)
    folder = store([{}])
    with (folder / "results.jsonl").open("a") as file:
        file.write("{\n")
    with pytest.raises(UsageError, match=r"results\.jsonl:2"):
        command("report", folder)


def test_only_files_inside_the_run_are_embedded(store, written, tmp_path):
    (tmp_path / "outside.py").write_text("private")
    paths = ["inside.py", "../outside.py", str(tmp_path / "outside.py"), "link.py", "gone.py", "\0"]
    folder = store([DIFFER], [{"repro": path} for path in paths])
    (folder / "inside.py").write_text("inside")
    (folder / "link.py").symlink_to(tmp_path / "outside.py")
    assert [each["source"] for each in details(written(folder, "--out"))] == ["inside", "", "", "", "", ""]


def test_a_thinned_plot_keeps_its_worst_point(store, written):
    plot = [[index, 900.0 if index == 4321 else 1.0] for index in range(10_000)]
    [finding] = details(written(store([DIFFER], [{"plot": plot}]), "--out"))
    assert len(finding["plot"]) <= MAX_POINTS
    assert [4321, 900] in finding["plot"]


def test_junit_passes_only_what_agrees(store, written):
    results = [
        {"op": "add"},
        {"op": "add", "verdict": "unsupported", "message": "no kernel"},
        {"op": "add", **DIFFER, "known": True, "reason": "wraps"},
        {"op": "add", "check": "grad", "verdict": "timeout"},
        {"op": "det", "verdict": "error"},
        {"op": "eig", "verdict": "skipped"},
        {"op": "tanh"},
        {"op": "tanh", **DIFFER},
    ]
    folder = store(results, [{"op": "tanh", "command": "difftest run tanh"}])
    root = ElementTree.fromstring(written(folder, "--junit"))
    tests = {test.get("name"): test[0] for test in root.iter("testcase")}
    assert {name: outcome.tag for name, outcome in tests.items()} == {
        "add[output]": "system-out",
        "add[output] known": "skipped",
        "add[output] not compared": "skipped",
        "add[grad]": "failure",
        "det[output]": "error",
        "eig[output] not compared": "skipped",
        "tanh[output]": "failure",
        "run": "error",
    }
    assert [root.get(name) for name in ("tests", "failures", "errors")] == ["8", "2", "2"]
    assert [suite.get("skipped") for suite in root] == ["3", "0"]
    assert "rerun: difftest run tanh" in tests["tanh[output]"].text
    assert "wraps" in tests["add[output] known"].get("message")


@pytest.mark.parametrize("text", AWKWARD, ids=ascii)
def test_users_text_stays_text(store, written, text):
    named = {"op": text, "backend": text, "sample": text, "message": text, "kind": text}
    folder = store([DIFFER | named], [named | {"detail": {"call": text}}], notes=[text], problems=[text])
    shown = text if "\0" not in text else ascii(text)[1:-1]
    assert (
        ElementTree.fromstring(written(folder, "--junit")).find(".//testcase").get("name")
        == f"{shown}[output]"
    )

    shown = " ".join(shown.split()).replace("\\|", "\\ |")
    summary, table = (parsed(written(folder, option)) for option in ("--markdown", "--table"))
    title, _, _, *others = rows(summary.findall("table")[-1])[1]
    assert (title, others) == (f"{shown} on {shown} differs: {shown}", [shown, shown, shown, ""])
    assert rows(table.findall("table")[-1]) == [["Op", shown], [shown, f"≠ 1/1 {shown}"]]
    assert not {node.tag for page in (summary, table) for node in page.iter()} & {"a", "b", "em"}


def test_the_summary_is_bounded_and_says_what_it_leaves_out(store, written):
    long = "界" * 5000
    finding = {"detail": {"call": long}, "message": long}
    text = written(
        store([DIFFER], [finding | {"op": f"op{index}"} for index in range(200)], notes=[long] * 50),
        "--markdown",
    )
    assert len(text.encode()) <= MAX_SUMMARY
    listed = len(rows(parsed(text).findall("table")[-1])) - 1
    assert listed > 10
    assert f"And {200 - listed} more" in text


def test_failures_show_before_the_run_has_findings(store, written):
    text = written(store([DIFFER], state="interrupted"), "--markdown")
    assert "1 new failing result" in text
    assert "incomplete" in text


def test_the_table_counts_ops_that_were_really_compared(store, written):
    results = [
        *({"op": op} for op in ("add", "Tensor.add", "Tensor.add_", "Tensor.__iadd__")),
        {"op": "add", "verdict": "unsupported"},
        {"op": "add", "backend": "mint", "verdict": "unsupported"},
        {"op": "det", "verdict": "crash"},
        {"op": "relu", **DIFFER, "known": True, "kinds": ["dtype", "value"]},
        {"op": "relu"},
        {"op": "view", "rejected": True},
    ]
    counts, _, ops = map(rows, parsed(written(store(results), "--table")).findall("table"))
    assert [row[:2] for row in counts] == [["Backend", "Distinct ops compared"], ["ms", "2"], ["mint", "0"]]
    assert ops[1:] == [
        ["add", "✓ 4 (+1 ∅)", "∅ unsupported"],
        ["det", "‼ 1/1 crash", "not run"],
        ["relu", "≠ 1/2 value, dtype", "not run"],
        ["view", "= both reject", "not run"],
    ]


@pytest.mark.parametrize(
    ("op", "name"),
    [
        ("nn.functional.relu_", "nn.functional.relu"),
        ("Tensor.__rshift__", "bitwise_right_shift"),
        ("Tensor.__rrshift__", "bitwise_right_shift"),
        ("Tensor.__invert__", "bitwise_not"),
        ("Tensor.__getitem__", "Tensor.__getitem__"),
    ],
)
def test_distinct_names(op, name):
    assert distinct_name(op) == name
