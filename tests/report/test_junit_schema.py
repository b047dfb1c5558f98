"""JUnit XML keeps to what `junit-10.xsd` of Jenkins' xUnit plugin allows."""

import re
from xml.etree import ElementTree

import pytest

TOTALS = {"tests", "failures", "errors"}
OUTCOME = set(), {"type", "message"}, set()
# For each element: the attributes that it needs, the further ones that it may have, and its possible children.
# Beyond the schema, `time` is needed wherever it is allowed, since Jenkins shows 0 s without it.
ALLOWED = {
    "testsuites": ({"time"}, {"name", *TOTALS}, {"testsuite"}),
    "testsuite": ({"name", "time", *TOTALS}, {"skipped"}, {"properties", "testcase"}),
    "properties": (set(), set(), {"property"}),
    "property": ({"name", "value"}, set(), set()),
    "testcase": ({"name", "time"}, {"classname"}, {"failure", "error", "skipped", "system-out"}),
    "failure": OUTCOME,
    "error": OUTCOME,
    "skipped": OUTCOME,
    "system-out": (set(), set(), set()),
}
MIXED = [
    {"op": "add"},
    {"op": "add"},
    {"op": "add", "verdict": "unsupported"},
    {"op": "det", "verdict": "error"},
    {"op": "tanh", "backend": "mint", "verdict": "differ", "kind": "value"},
]


@pytest.mark.parametrize(
    ("results", "info"),
    [
        (MIXED, {"seconds": 12345.6789}),
        (MIXED, {"seconds": 1e-7, "lost": ["add"], "unmet": ["det"], "problems": ["a worker died"]}),
        (MIXED, {"seconds": None, "state": "running"}),
        ([], {"seconds": 2}),
    ],
)
def test_every_element_is_allowed(store, written, results, info):
    root = ElementTree.fromstring(written(store(results, **info), "--junit"))
    assert root.tag == "testsuites"
    for element in root.iter():
        needed, optional, children = ALLOWED[element.tag]
        assert needed <= set(element.attrib) <= needed | optional
        assert {child.tag for child in element} <= children
        assert re.fullmatch(r"\d+\.\d{3}", element.get("time", "0.000"))


def test_the_time_of_the_run_is_shared_by_results(store, written):
    root = ElementTree.fromstring(written(store(MIXED, seconds=10), "--junit"))
    assert {element.get("name"): float(element.get("time")) for element in root.iterfind(".//*[@time]")} == {
        "ms-cpu-eager": 8,
        "add[output]": 4,
        "add[output] not compared": 2,
        "det[output]": 2,
        "mint-cpu-eager": 2,
        "tanh[output]": 2,
        "difftest": 0,
        "run": 0,
    }
    assert root.get("time") == "10.000"
