"""`difftest diff`."""

import pytest

from difftest._data.errors import IncompleteError

AGREE = {}
REJECTED = {"rejected": True}
VALUE = {"verdict": "differ", "kind": "value"}
DTYPE = {"verdict": "differ", "kind": "dtype"}
BOTH = VALUE | {"kinds": ["value", "dtype"]}
KNOWN = VALUE | {"known": True}
CRASH = {"verdict": "crash"}
UNSUPPORTED = {"verdict": "unsupported"}


@pytest.mark.parametrize(
    ("old", "new", "heading"),
    [
        (AGREE, AGREE, None),
        (VALUE, VALUE, None),
        (VALUE, KNOWN, None),
        (UNSUPPORTED, None, None),
        (None, AGREE, None),
        (AGREE, VALUE, "Broke"),
        (AGREE, KNOWN, "Broke"),
        (AGREE, {"verdict": "timeout"}, "Broke"),
        (REJECTED, {"verdict": "differ", "kind": "accepts"}, "Broke"),
        (DTYPE, BOTH, "Broke"),
        (VALUE, CRASH, "Broke"),
        (UNSUPPORTED, CRASH, "Broke"),
        (None, VALUE, "Broke"),
        (None, KNOWN, "Known, and not compared before"),
        (CRASH, AGREE, "Fixed"),
        (KNOWN, AGREE, "Fixed"),
        (BOTH, DTYPE, "Still failing, in another way"),
        (CRASH, VALUE, "Still failing, in another way"),
        (VALUE, UNSUPPORTED, "No longer compared"),
        (VALUE, None, "No longer compared"),
        (AGREE, {"verdict": "error"}, "No longer compared"),
        (AGREE, REJECTED, "No longer compared"),
        (REJECTED, UNSUPPORTED, None),
        ({"verdict": "differ", "kind": "accepts"}, REJECTED, "Fixed"),
    ],
)
def test_transitions(store, command, old, new, heading):
    runs = [store([{"op": "steady"}, *([] if result is None else [result])]) for result in (old, new)]
    ended = command("diff", *runs)
    headings = [line.partition(":")[0] for line in ended.output.splitlines() if line.endswith("of 1 op")]
    assert headings == ([heading] if heading else [])
    still_selected = heading == "No longer compared" and new is not None
    assert ended.exit_code == (1 if heading == "Broke" or still_selected else 0)


def test_results_are_matched_by_key_and_grouped(store, command):
    calls = [{"sample": f"n{index}", "mode": mode} for index in range(5) for mode in ("eager", "graph")]
    old = store(calls)
    broken = [call | VALUE | {"message": "off\x1b[2J", "repro": "r.py"} for call in reversed(calls)]
    new = store(broken, backends={"ms": {"versions": {"mindspore": "2.11.0"}}})
    assert command("diff", old, new).output.splitlines() == [
        "ms: mindspore 2.10.0 -> 2.11.0",
        "",
        "Broke: 10 results of 1 op",
        "  add on ms (cpu-eager, cpu-graph), output: agree -> differ (value)",
        "      10 results: n0, n1, n2 and 2 more",
        r"      off\x1b[2J",
        f"      reproducer: {new / 'r.py'}",
        "",
        "10 broke, 0 fixed, 0 no longer compared; the runs share 10 results.",
    ]


def test_long_lists_are_cut_unless_asked(store, command):
    calls = [{"op": f"op{index}"} for index in range(60)]
    runs = store([call | VALUE for call in calls]), store(calls)
    assert "and 10 more" in command("diff", *runs).output
    assert command("diff", *runs, "--limit", 0).output.count("-> agree") == 60


def test_another_seed_is_pointed_out(store, command):
    assert "seeds differ" in command("diff", *(store([AGREE], options={"seed": n}) for n in (0, 1))).output


def test_a_comparison_that_proves_nothing_does_not_pass(store, command):
    with pytest.raises(IncompleteError, match="share no result"):
        command("diff", store([AGREE]), store([{"backend": "mint"}]))
    with pytest.raises(IncompleteError, match="incomplete"):
        command("diff", store([AGREE, AGREE]), store([AGREE], state="interrupted"))
