"""Random ops: exact where they draw nothing, and held to their distribution where they do."""

import numpy as np
import pytest

pytestmark = pytest.mark.slow

F = "torch.nn.functional"
# For each op, a function that stays within what one draw may be, but has the wrong distribution.
WRONG = {
    "rand": "lambda *size: torch.rand(*size) ** 1.2",
    "rand_like": "lambda x, **k: torch.rand_like(x, **k).flatten().sort()[0].reshape(x.shape)",
    "randn": "lambda *size, **k: torch.randn(*size, **k) * 1.2",
    "randperm": "torch.arange",
    "normal": "lambda mean, std=1.0, *a, **k: torch.normal(mean, std**2, *a, **k)",
    "bernoulli": "lambda p: torch.bernoulli(p**1.3)",
    "multinomial": "lambda weights, *a, **k: torch.multinomial(weights.sqrt(), *a, **k)",
    "nn.functional.gumbel_softmax": f"lambda logits, **k: {F}.gumbel_softmax(logits * 0, **k)",
    "nn.functional.dropout": "lambda x, p=0.5, training=True: x / (1 - p) if training and p < 1 else x * (not training)",
    "nn.functional.dropout2d": f"{F}.dropout",
    "nn.functional.alpha_dropout": "lambda x, *a, **k: x + 0",
    "Tensor.normal_": "lambda x, *a: x.normal_()",
    "Tensor.bernoulli_": "lambda x, *a: x.bernoulli_()",
}
EVAL = f"lambda x, p=0.5, training=True: {F}.dropout(x, p, training) * (1 if training else 1.00001)"


def planted_run(cli, planted, *more):
    """Puts the planted functions in a module of their own, which a backend then calls in place of the ops."""
    lines = [f"plant({op!r})(lambda real, *a, **k: ({source})(*a, **k))" for op, source in planted.items()]
    header = "import torch\nfrom planted_torch.wrapping import Changes\nplant = Changes()\nops = plant.ops\n"
    (cli.folder / "wrong_draws.py").write_text(header + "\n".join(lines))
    options = ("--backends", "chancy,torch", "--modes", "eager", "--checks", "output", "--no-known", *more)
    cli.planted("run", *planted, *options, "--out", "run", PLANTED_DRAWS=str(cli.folder))
    return cli.rows()


def test_a_wrong_distribution_is_found_from_the_name_of_its_op(cli):
    rows = planted_run(cli, WRONG, "--no-triage")
    assert {row["op"] for row in rows if row["kind"] == "value"} == set(WRONG)


def test_dropout_must_scale_what_it_keeps(cli):
    unscaled = f"lambda x, p=0.5, training=True: x * ({F}.dropout(x, p, training) != 0)"
    planted_run(cli, {"nn.functional.dropout": unscaled}, "--no-triage")
    assert cli.row(sample="many-float32")["kind"] == "value"


def test_dropout_in_eval_mode_is_compared_exactly(cli):
    rows = planted_run(cli, {"nn.functional.dropout": EVAL}, "--no-triage")
    differing = {row["sample"] for row in rows if row["verdict"] == "differ"}
    assert "eval-float32" in differing
    assert "many-float32" not in differing


def test_the_script_for_a_wrong_distribution_fails_until_it_is_mended(cli):
    planted_run(cli, {"randn": WRONG["randn"]}, "--shrink-seconds", "0")
    finding = cli.finding(kind="value", label="")
    assert "AssertionError" in cli.script(finding).stderr
    assert cli.script(finding, edit=lambda text: text.replace("ops.randn", "torch.randn")).returncode == 0


def test_right_generators_agree_though_their_draws_differ(cli):
    """Each op draws once more than the reference does, so that its numbers are others."""
    ops = [*WRONG, "randint", "randint_like", "randn_like", "Tensor.uniform_", "nn.functional.rrelu"]
    ops += [
        f"nn.functional.{name}"
        for name in ("dropout1d", "dropout3d", "feature_alpha_dropout", "fractional_max_pool2d")
    ]
    rows = planted_run(
        cli, {op: f"lambda *a, **k: (torch.rand(3), torch.{op}(*a, **k))[1]" for op in ops}, "--no-triage"
    )
    assert [(row["op"], row["sample"], row["message"]) for row in rows if row["verdict"] != "agree"] == []
    assert {row["op"] for row in rows} == set(ops)


def test_a_random_op_that_no_case_can_test_is_not_a_pass(cli):
    call = {"id": "a", "op": "poisson", "args": [{"dtype": "float32", "shape": [2], "data": [4, 9]}]}
    cli.planted(
        "run", cli.write_calls([call]), "--backends", "unchanged,torch", "--modes", "eager", "--out", "run"
    )
    assert cli.row(check="output")["verdict"] == "skipped"


@pytest.mark.parametrize("size", [0, 1, 2, 30, 1000, 100_000])
def test_numpys_own_generators_keep_the_promises_at_any_size(size):
    from difftest_cases import _chance as chance

    for seed in range(20):
        rng = np.random.default_rng(seed)
        chances = rng.random(size)
        kept = [
            *chance.unit_uniform(rng.random(size)),
            *chance.standard_normal(rng.normal(size=size)),
            *chance.integers(rng.integers(-2, 5, size), -2, 5),
            chance.permutation(rng.permutation(size))[1],
            *chance.coins(1.0 * (rng.random(size) < chances), chances),
            *chance.dropout((rng.random(size) > 0.3) / 0.7, np.ones(size), 0.3)[1:],
        ]
        assert all(np.all(part) for part in kept)
