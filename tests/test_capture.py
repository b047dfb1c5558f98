"""Results of the Python API. Functions jitted in the user's process are tested in cli/suites."""

import subprocess
import sys
from dataclasses import asdict, replace

import pytest

import difftest
from difftest import Result, assert_executed_by_graph_mode
from difftest.adapter import Capture

WHOLE = Capture("GRAPH_CALLABLE", graphs=1, compiles=1, calls=1)
RESULT = Result("lerp", "a", "ms", "ops.lerp", "cpu", "pijit", "capture", "agree", capture=asdict(WHOLE))


def test_real_results_pass(tmp_path):
    run = difftest.run(
        "lerp",
        backends=["ms", "torch"],
        modes=["pijit"],
        checks=["capture"],
        dtypes=["float32"],
        out=tmp_path,
    )
    for backend in ("ms", "torch"):
        assert_executed_by_graph_mode(next(r for r in run.results if r.backend == backend and r.capture))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"state": "NEVER_COMPILE"}, "found NEVER_COMPILE"),
        ({"breaks": 2, "reason": "a print"}, r"break count of 0, found 2\nstats: .*reason a print"),
        ({"graphs": 0}, "expected a compiled graph"),
        ({"calls": 2}, "call count of 1, found 2"),
    ],
)
def test_each_condition_is_named(changes, message):
    assert_executed_by_graph_mode(RESULT, call_count=1)
    with pytest.raises(AssertionError, match=message):
        assert_executed_by_graph_mode(replace(RESULT, capture={**asdict(WHOLE), **changes}), call_count=1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mode": "graph"}, "mode pijit, found graph"),
        ({"check": "output", "capture": None}, "check capture, found output"),
        ({"verdict": "crash", "message": "SIGFPE", "capture": None}, "verdict crash. SIGFPE"),
    ],
)
def test_a_result_without_stats_never_passes(changes, message):
    with pytest.raises(AssertionError, match=message):
        assert_executed_by_graph_mode(replace(RESULT, **changes))


def test_other_arguments_are_refused():
    with pytest.raises(TypeError, match="found list"):
        assert_executed_by_graph_mode([RESULT])


def test_the_import_needs_only_the_standard_library():
    script = (
        "import sys; from difftest import assert_executed_by_graph_mode; assert 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
