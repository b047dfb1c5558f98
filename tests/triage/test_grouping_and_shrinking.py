from dataclasses import replace

import numpy as np

from difftest import Result, array
from difftest._data.calls import Call
from difftest._execute.fewest import fewest
from difftest._triage.grouping import Grouping
from difftest._triage.shrink import shrink

WRONG = Result("tanh", "a", "ms", "ops.tanh", "cpu", "eager", "output", "differ", "value", kinds=["value"])


def findings(*results):
    grouping = Grouping()
    for result in results:
        grouping.add(result)
    return [finding for finding, _ in grouping.findings()]


def test_one_cause_is_one_finding_shown_by_its_smallest_ordinary_eager_call():
    [finding] = findings(
        replace(WRONG, sample="edge", edge="large", detail={"size": 1}),
        replace(WRONG, sample="big", detail={"size": 90}),
        replace(WRONG, sample="compiled", mode="graph", detail={"size": 2}),
        replace(WRONG, sample="small", detail={"size": 3}),
    )
    assert (finding.sample, finding.count, finding.modes) == ("small", 4, ["eager", "graph"])


def test_edges_with_no_ordinary_finding_stay_apart_and_a_known_one_hides_nothing():
    found = findings(
        replace(WRONG, edge="large"), replace(WRONG, edge="tiny"), replace(WRONG, known=True, reason="why")
    )
    assert [each.known for each in found] == [False, False, True]


def test_crashes_and_ordinary_wrong_values_come_first_and_conventions_last():
    found = findings(
        replace(WRONG, op="a", kind="dtype"),
        replace(WRONG, op="b", edge="nan", kind="nonfinite"),
        replace(WRONG, op="c"),
        replace(WRONG, op="d", verdict="crash", kind=None),
    )
    assert [each.op for each in found] == ["d", "c", "b", "a"]


def test_a_call_shrinks_to_a_few_plain_numbers():
    values = np.random.default_rng(0).uniform(0, 1, (40, 30))
    values[17, 11] = 5.12345
    call = Call("a", "add", (array(values), array(np.ones(30))))

    def fails(candidate):
        return len(candidate.args) == 2 and (candidate.args[0].values + candidate.args[1].values > 5).any()

    for worst in ((17, 11), ()):
        small = shrink(call, worst, fails, seconds=60)
        assert [each.values.ravel().tolist() for each in small.args] == [[5], [1]]
    assert shrink(call, (), fails, seconds=-1) == call


def test_a_nan_is_kept_only_where_the_fault_needs_it():
    call = Call("a", "any", (array([np.nan]),), edge="nan")
    assert shrink(call, (), lambda _: True, seconds=60).args == (array([0.5]),)
    assert shrink(call, (), lambda each: np.isnan(each.args[0].values).any(), seconds=60) == call


def test_the_fewest_earlier_calls_are_kept():
    assert fewest(list(range(40)), lambda items: {7, 22} <= set(items), seconds=60) == [7, 22]
