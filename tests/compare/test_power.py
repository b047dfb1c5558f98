"""A seeded part of `scripts/benchmark.py power`: ops of each sort, with generated faults and harmless twins."""

import pytest

from power import report
from power.faults import FAULTS
from power.trials import CHECKS, trials

pytestmark = pytest.mark.slow

OPS = [
    *("sin", "log1p", "div", "lerp", "nn.functional.silu"),
    *("sum", "cumsum", "var", "log_softmax", "sort", "cat"),
    *("mm", "linalg.inv", "nn.functional.layer_norm", "nn.functional.conv1d", "nn.functional.mse_loss"),
]


@pytest.fixture(scope="module")
def results():
    return list(trials(OPS, seed=0))


def test_every_fault_twin_and_check_is_tried(results):
    assert len({trial.change for trial in results if trial.is_fault}) == len(FAULTS)
    assert len({trial.change for trial in results if not trial.is_fault}) == 5
    assert {trial.check for trial in results} == set(CHECKS)


def test_no_harmless_twin_differs(results):
    assert list(filter(report.is_false_alarm, results)) == []


def test_nearly_every_fault_is_caught(results):
    # An inverse is compared in norm, so the faults in its small elements are missed by design.
    by_element = [trial for trial in results if trial.op != "linalg.inv"]
    # Most of these ops sum terms that cancel, so the share is lower than over the whole catalogue.
    assert report.share_caught(by_element) >= 0.985, "\n".join(report.lines(by_element))
