"""Real faults in what training code has around its ops: schedulers, clipping, autocast and a second call."""

import pytest

from conftest import error_of, tensor
from difftest._data.callfile import read_calls
from difftest._data.errors import UsageError

pytestmark = pytest.mark.slow

FIRST, SECOND = tensor([1.0, 2.0, 3.0]), {**tensor([2.0, 3.0, 4.0]), "layout": "overlapping"}
WRITE_THEN_READ = [
    {"op": "Tensor.mul_", "args": [{"ref": "x0"}, 2]},
    {"op": "Tensor.__add__", "args": [{"ref": "x1"}, 1]},
]


def verdicts(cli, **fields):
    return {row["sample"]: row["verdict"] for row in cli.rows() if fields.items() <= row.items()}


def test_mindspore_resumes_a_schedule_one_step_late_and_clips_by_a_norm_without_signs(cli):
    ops = "optim.lr_scheduler.ExponentialLR", "nn.utils.clip_grad_norm_"
    cli("run", *ops, "--backends", "ms,torch", "--modes", "eager", "--no-triage", "--out", "run")
    assert verdicts(cli, op=ops[0]) == {
        "gamma": "agree",
        "last_epoch-gamma": "differ",
        "state_dict-gamma": "unsupported",
    }
    by_norm = verdicts(cli, spelling="tuple(ops.clip_by_norm([first, second], max_norm, norm_type))")
    # The norms are of the order 2, 2, 1, 3 and infinity.
    orders = [by_norm[f"given-float32{number}"] for number in ("", "-2", "-3", "-4", "-5")]
    assert orders == ["agree", "agree", "differ", "differ", "agree"]


def test_torch_compile_misses_an_inner_region_in_its_backward_pass_and_a_later_overlap(cli):
    calls = cli.write_calls(
        [{"id": "later", "args": [FIRST, SECOND], "steps": WRITE_THEN_READ, "overlaps_later": True}]
    )
    options = (
        "--backends",
        "torch",
        "--modes",
        "graph",
        "--checks",
        "output,grad,overlap",
        "--shrink-seconds",
        0,
    )
    cli("run", "autocast:matmul", calls, *options, "--out", "run")
    assert set(verdicts(cli, check="output").values()) == {"agree"}
    gradients = verdicts(cli, check="grad")
    assert (gradients["matmul-off-within-float32"], gradients["matmul-inside-float32"]) == ("differ", "agree")
    for check in ("grad", "overlap"):
        assert error_of(cli.script(cli.finding(check=check)).stderr).startswith("AssertionError")


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"autocast": "half"}, "unknown autocast 'half'"),
        (
            {"autocast": "float16", "args": [1.0]},
            "autocast is for an op, a layer or a program that takes a tensor",
        ),
        ({"overlaps_later": "yes"}, "overlaps_later is true or false"),
        (
            {"overlaps_later": True, "args": [FIRST, FIRST]},
            "overlaps_later needs an array in the layout overlapping",
        ),
        ({"overlaps_later": True, "vmap": {}}, "overlaps_later is for an op or a program, without vmap"),
    ],
)
def test_a_wrong_line_is_refused(cli, fields, says):
    calls = cli.folder / cli.write_calls([{"op": "add", "args": [FIRST, SECOND], **fields}])
    with pytest.raises(UsageError, match=f"calls.jsonl:1: {says}"):
        list(read_calls(calls))
