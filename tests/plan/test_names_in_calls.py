"""A call's `case` and `spelling` must fit its `op`."""

import pytest

from conftest import tensor

LERP = {"op": "lerp", "args": [tensor([1]), tensor([2]), 0.5]}
MARGIN = "nn.functional.multilabel_margin_loss"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"case": "sin"}, "calls.jsonl:1: the case sin is for the op sin, not lerp"),
        ({"op": "lerpp", "case": "lerp"}, "Did you mean lerp"),
        ({"spelling": "ops.Lerb()"}, "Did you mean ops.Lerp()"),
    ],
)
def test_a_name_that_does_not_fit_is_refused_with_the_nearest(cli, fields, message):
    done = cli("list", cli.write_calls([LERP | fields]))
    assert done.returncode == 2 and message in done.stderr


def test_what_a_release_wrote_and_what_results_show_is_taken(cli):
    calls = [
        LERP | {"spelling": " ops.Lerp() "},
        LERP | {"op": "torch.lerp", "case": "lerp", "spelling": "torch.lerp"},
        LERP | {"op": "div", "case": "truncate_div"},
        LERP | {"op": MARGIN, "spelling": "ops.multilabel_margin_loss(input, target, reduction=reduction)"},
    ]
    done = cli("list", cli.write_calls(calls))
    assert done.returncode == 0, done.stderr
