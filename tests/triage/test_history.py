import pytest

from difftest._bisect.history import histories, states_of
from difftest._bisect.records import HistoryKey, ReleaseResult
from difftest._data.results import Result

KEY = HistoryKey("unit", "sin", "one", "cpu", "eager", "output", 0)
NUMPY_1 = {"numpy": "1.26.4", "python": "3.11.7"}


def history_of(*states):
    judged = {str(number): {KEY: ReleaseResult(state)} for number, state in enumerate(states, 1)}
    return next(iter(histories("ms", list(judged), judged, {}, dict.fromkeys(judged, NUMPY_1))), None)


@pytest.mark.parametrize(
    ("states", "trend", "first_bad", "is_regression"),
    [
        ("unsupported agree", "never", None, False),
        ("unsupported value", "always", None, False),
        ("unsupported agree crash", "regressed", "3", True),
        ("agree skipped error value", "regressed", "4", True),
        ("agree unsupported agree", "mixed", "2", False),
        ("value agree value", "mixed", "3", True),
        ("rejected accepts", "regressed", "2", True),
        ("rejected unsupported", "never", None, False),
        ("raises unsupported", "always", None, False),
        ("raises skipped", "always", None, False),
    ],
)
def test_only_what_was_compared_or_has_vanished_counts(states, trend, first_bad, is_regression):
    found = history_of(*states.split())
    assert (found.history, found.first_bad, found.is_regression) == (trend, first_bad, is_regression)


def test_what_no_release_compared_is_not_called_right():
    assert history_of("unsupported", "skipped", "error") is None


def test_another_package_that_changes_with_the_release_is_named():
    judged = {"1": {KEY: ReleaseResult("agree")}, "2": {KEY: ReleaseResult("raises")}}
    [found] = histories(
        "ms", ["1", "2"], judged, {}, {"1": NUMPY_1, "2": {"numpy": "2.4.6", "python": "3.11.9"}}
    )
    assert found.summary == "since 2; 1 is right; numpy changes there too, from 1.26.4 to 2.4.6"


def test_a_call_that_raises_has_lost_its_gradient_in_that_spelling_only():
    def result(spelling, check, verdict, kind=None):
        return Result("sin", "one", "ms", spelling, "cpu", "eager", check, verdict, kind)

    outputs = [result("a", "output", "differ", "raises"), result("b", "output", "agree")]
    found = states_of([*outputs, result("a", "grad", "skipped"), result("b", "grad", "skipped")])
    assert [seen.state for key, seen in found.items() if key.check == "grad"] == ["raises", "skipped"]
