"""Rules through the command line: bounds on the error, and warnings."""

import pytest

CASES = """
from difftest import Case, array
from difftest.families import sample

cases = [
    Case(name, sample(array([5.0]), id="sweep"), params="x", torch="x.exp()", unchanged=f"x.exp() * {factor}")
    for name, factor in (("exp:slight", 1.00001), ("exp:gross", 1.005))
]
"""
RULE = '[[known]]\nreason = "It is an approximation."\nop = "exp"\n'
OPTIONS = (
    "--backends",
    "unchanged,torch",
    "--modes",
    "eager",
    "--checks",
    "output",
    "--no-triage",
    "--out",
    "run",
)


def run_with(cli, rules):
    (cli.folder / "cases.py").write_text(CASES)
    (cli.folder / "rules.toml").write_text(rules)
    return cli.planted("run", "cases.py", "--known", "rules.toml", *OPTIONS)


@pytest.mark.parametrize("bound", ["max_relative_error = 1e-4", "max_error = 0.01", "max-error = 0.01"])
@pytest.mark.slow
def test_a_bounded_rule_covers_a_small_error_and_not_a_large_one(cli, bound):
    assert run_with(cli, RULE + bound).returncode == 1
    assert [(row["kind"], row["known"]) for row in cli.rows()].count(("precision", True)) == 1
    assert cli.row(known=True)["sample"].startswith("slight")


def test_the_shipped_rule_for_exps_last_digits_does_not_hide_a_gross_loss(cli):
    case = 'Case("exp", sample(array([5.0]), id="sweep"), params="x", ms="ops.exp(x) * 1.005")'
    (cli.folder / "cases.py").write_text(f"{CASES}cases = {case}")
    assert cli("run", "cases.py", "--backends", "ms,torch", *OPTIONS[2:]).returncode == 1


@pytest.mark.parametrize(
    "bound", ["max_error = -1", 'max_error = "small"', "max_relative_error = nan", "max_error = true"]
)
def test_a_bound_that_is_no_size_is_refused_with_its_line(cli, bound):
    ended = run_with(cli, RULE + bound)
    assert (ended.returncode, "rules.toml:4: max_" in ended.stderr) == (2, True)


def test_a_rule_whose_op_is_misspelt_gets_a_warning(cli):
    ended = run_with(cli, RULE + RULE.replace('"exp"', '["EXP", "linalg.*", "tnah"]'))
    warnings = [line for line in ended.stdout.splitlines() if "warning" in line]
    assert len(warnings) == 1
    assert "rules.toml:4" in warnings[0]
    assert "'tnah'. Did you mean tanh" in warnings[0]
    assert ended.returncode == 0
