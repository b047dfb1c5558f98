"""A drafted rule covers what was seen, and nothing much unlike it."""

import tomllib

import pytest

KERNELS = """\
import numpy as np

def fail(text):
    raise ValueError(text)
"""
VALUES = "[1e-6, 2e-6, -0.5, 0.25, 0.5, 0.75, 1.0, 2.0]"
TINY = "np.where(abs(x) < 1e-3, {}, x)"
# For each op: the kernel that the rules are drafted from, the kernel after an edit, and whether it is still known.
EDITS = {
    "same": (TINY.format("x * 1.05"), TINY.format("x * 1.06"), True),
    "larger_error": (TINY.format("x * 1.05"), TINY.format("x * 1.5"), False),
    "other_elements": (TINY.format("x * 1.05"), "np.where(x == 0.5, x * 1.05, x)", False),
    "smaller_inputs": ("np.where(x > 0.9, x * 1.05, x)", TINY.format("x * 1.05"), False),
    "other_sign": ("np.where(x < 0, x * 1.05, x)", "np.where(x == 0.5, x * 1.05, x)", False),
    "more_elements": ("np.where(x == 1, x * 1.05, x)", "np.where(x > 0.3, x * 1.05, x)", False),
    "gross": ("x * 2", "x * 200", False),
    "zero_for_off": ("x * 2", "x * 0", False),
    "nan_for_off": ("x * 2", "x * np.nan", False),
    "inf_for_nan": (TINY.format("np.nan"), TINY.format("np.inf"), False),
    "nan_elsewhere": (TINY.format("np.nan"), "np.where(x == 2, np.nan, x)", False),
    "same_nan": (TINY.format("np.nan"), TINY.format("np.nan"), True),
    "other_dtype": ("x.astype('float64')", "x.astype('complex64')", False),
    "other_shape": ("x[None]", "x[:1]", False),
    "two_kinds": ("(x * 2).astype('float64')", "(x * 2).astype('float64')", True),
    "other_numbers": ("fail('bad shape [2] at 3')", "fail('bad shape [4, 5] at 7')", True),
    "other_words": ("fail('x[0] is unsorted [2]')", "fail('x[0] is corrupt [2]')", False),
    "longer_error": ("fail('code 3')", "fail('code 3: the memory is corrupt')", False),
}
CASES = """\
from difftest import Case, array
from difftest.families import sample

def case(name, values={values}, spelling=None):
    spelling = spelling or f"kernels.{{name}}"
    return Case(name, sample(array(values)), params="x", compare="elementwise", plain="+x", rough=spelling)

cases = [*map(case, {names}), case("moved", {moved}), case("respelled", spelling={spelling!r})]
"""


def run(cli, edited, *arguments):
    kernels = {name: pair[edited] for name, pair in EDITS.items()} | {"moved": "x + 1", "twice": "x * 2"}
    source = "".join(f"def {name}(x): return {body}\n" for name, body in kernels.items())
    moved, spelling = ("[20.0]", "kernels.twice") if edited else ("[1.0]", "x + x")
    cases = CASES.format(values=VALUES, names=list(EDITS), moved=moved, spelling=spelling)
    cli.write({"kernels.py": KERNELS + source, "cases.py": cases})
    return cli.planted(
        "run", "cases.py", "--backends", "plain,rough", "--no-triage", "--out", "run", *arguments
    )


@pytest.fixture(scope="module")
def known_after_edit(shared_cli):
    assert run(shared_cli, False).returncode == 1
    ids = [cause["id"] for cause in shared_cli.json("run/causes.json")]
    assert shared_cli.planted("known", *ids, "--run", "run", "--out", "rules.toml").returncode == 0
    assert run(shared_cli, False, "--known", "rules.toml").returncode == 0
    run(shared_cli, True, "--known", "rules.toml")
    return {row["op"]: row["known"] for row in shared_cli.rows() if row["verdict"] == "differ"}


@pytest.mark.parametrize("op", EDITS)
def test_an_edited_kernel_stays_known_only_if_it_fails_alike(known_after_edit, op):
    assert known_after_edit[op] is EDITS[op][2]


@pytest.mark.parametrize("op", ["moved", "respelled"])
def test_another_input_or_spelling_is_new(known_after_edit, op):
    assert known_after_edit[op] is False


SCALED = """\
from difftest import Case, array
from difftest.families import sample

def scaled(id, x, factor, dtype="float32", edge=""):
    return sample(array(x, dtype), 1 + factor, id=id, edge=edge)

def case(name, samples):
    return Case(name, samples, params="x, factor", compare="elementwise", plain="x + 0 * factor", rough="x * factor")

ordinary = scaled("ordinary", [1.0, 4.0], 0.04)
cases = [
    case("alike", ordinary + scaled("edge", [2.0, 3.0], 0.05, edge="large")),
    case("far_larger_error", ordinary + scaled("edge", [2.0, 3.0], 5.0, edge="large")),
    case("other_inputs", ordinary + scaled("edge", [5.0, 6.0], 0.04, edge="large")),
    case(
        "growing",
        scaled("a", [1.0], 0.5, "float16") + scaled("b", [1.0], 4.0) + scaled("c", [1.0], 32.0, "float64"),
    ),
]
"""


def test_drafts_are_joined_only_where_one_rule_covers_no_more_than_was_seen(cli):
    cli.write({"cases.py": SCALED})
    words = ("run", "cases.py", "--backends=plain,rough", "--checks=output", "--no-triage", "--out=run")
    assert cli.planted(*words).returncode == 1
    ids = [cause["id"] for cause in cli.json("run/causes.json")]
    assert cli.planted("known", *ids, "--run", "run", "--out", "rules.toml").returncode == 0
    rules = tomllib.loads((cli.folder / "rules.toml").read_text())["known"]
    rules.sort(key=lambda rule: (rule["op"], rule["max_error"]))
    drafted = [(rule["op"], rule["edge"], rule["dtype"]) for rule in rules]
    assert drafted == [
        ("alike", ["", "large"], "float32"),
        ("far_larger_error", "", "float32"),
        ("far_larger_error", "large", "float32"),
        ("growing", "", ["float16", "float32"]),
        ("growing", "", "float64"),
        ("other_inputs", "", "float32"),
        ("other_inputs", "large", "float32"),
    ]
    assert cli.planted(*words, "--known", "rules.toml").returncode == 0
