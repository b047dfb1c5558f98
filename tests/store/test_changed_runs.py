"""A run that was damaged, or whose inputs have changed, never turns green."""

import json

import pytest

from conftest import ROUGH, THREE_CALLS, tensor

pytestmark = pytest.mark.slow

RESUME, FAILED = (("run", flag, "--out", "run") for flag in ("--resume", "--failed"))
RULE = '[[known]]\nreason = "it is rough"\nop = "sin"\n'


def as_42c7319_left_it(folder):
    """That release wrote no seals, no digests of inputs and no contents."""
    manifest = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(
        json.dumps({k: v for k, v in manifest.items() if k not in ("seals", "inputs")})
    )
    for name, older in (
        ("results.jsonl", lambda row: {k: v for k, v in row.items() if k != "content"}),
        ("progress.jsonl", lambda row: row[:2]),
    ):
        rows = map(json.loads, (folder / name).read_text().splitlines())
        (folder / name).write_text("".join(json.dumps(older(row)) + "\n" for row in rows))


@pytest.mark.parametrize("out", [("--out", "run"), ()])
def test_a_rerun_whose_backend_does_not_start_keeps_the_findings(with_a_run, out):
    (with_a_run.folder / "difftest-runs").mkdir()
    (with_a_run.folder / "difftest-runs/latest").symlink_to("../run")
    assert with_a_run.planted("run", "--failed", *out, PLANTED_DOWN="1").returncode == 3
    assert with_a_run.planted("run", "--failed", *out).returncode == 1


def test_findings_stay_pending_until_a_rerun_has_compared_them_all(with_a_run):
    assert with_a_run.planted(*FAILED, "--dtypes", "int8").returncode == 3
    assert with_a_run.planted(*FAILED).returncode == 1
    assert with_a_run.planted(*FAILED, PLANTED_MENDED="1").returncode == 0
    assert "nothing to rerun" in with_a_run.planted(*FAILED).stdout


def test_an_incomplete_run_without_findings_is_no_pass_to_rerun(cli):
    cli.planted("run", cli.write_calls(THREE_CALLS), *ROUGH, "--out", "run", PLANTED_DOWN="1")
    done = cli.planted(*FAILED)
    assert done.returncode == 3 and "its library is gone" in done.stderr


@pytest.mark.parametrize("is_old", [False, True])
def test_results_that_were_cut_short_are_made_again(with_a_run, is_old):
    whole, results = with_a_run.verdicts(), with_a_run.folder / "run/results.jsonl"
    if is_old:
        as_42c7319_left_it(results.parent)
    results.write_text(results.read_text().splitlines(keepends=True)[0])
    assert with_a_run("report", "run").returncode == 2
    assert with_a_run.planted(*RESUME).returncode == 1
    assert with_a_run.verdicts() == whole


def test_a_run_that_went_through_windows_is_whole(with_a_run):
    for path in (with_a_run.folder / "run").glob("*.json*"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert with_a_run("merge", "run", "--out", "merged").returncode == 1


def test_resuming_notices_changed_tensors_rules_and_samples(cli):
    cli.write_calls([{"op": "sin", "args": [{"dtype": "float32", "shape": [1], "file": "x.bin"}]}])
    case = "from difftest import Case, array\nfrom difftest.families import sample\n"
    case += "from numbers_used import X\nmine = Case('cos', sample(array([X])))\n"
    files = {"x.bin": "four", "rules.toml": RULE, "mine.py": case, "numbers_used.py": "X = 1"}
    cli.write(files)
    first = cli.planted(
        "run", "calls.jsonl", "mine.py", "--backends", "plain,rough", "--known", "rules.toml", "--out", "run"
    )
    assert first.returncode == 0, first.stdout + first.stderr
    changes = (
        ("x.bin", "five", "tensors"),
        ("rules.toml", "", "rules"),
        ("numbers_used.py", "X = 2", "samples"),
    )
    for name, text, named in changes:
        cli.write(files | {name: text})
        done = cli.planted(*RESUME)
        assert done.returncode == 2 and named in done.stderr
    cli.write(files | {"rules.toml": "# A comment changes nothing.\n" + RULE})
    assert cli.planted(*RESUME).returncode == 0


@pytest.mark.parametrize("is_old", [False, True])
def test_a_baseline_excuses_a_call_and_not_its_line(with_a_run, is_old):
    if is_old:
        as_42c7319_left_it(with_a_run.folder / "run")
    with_a_run.write_calls(
        [THREE_CALLS[0], {"op": "sin", "args": [tensor([2])]}, THREE_CALLS[2], THREE_CALLS[1]]
    )
    with_a_run.planted("run", "calls.jsonl", *ROUGH, "--baseline", "run", "--out", "later")
    failing = {row["sample"]: row["known"] for row in with_a_run.rows("later") if row["verdict"] == "differ"}
    assert failing == {"line-2": False, "line-4": True}
    assert "1 broke, 0 fixed, 0 no longer compared" in with_a_run("diff", "run", "later").stdout


def test_a_baseline_that_was_cut_short_cannot_vouch_for_a_pass(with_a_run):
    results = with_a_run.folder / "run/results.jsonl"
    results.write_text("".join(results.read_text().splitlines(keepends=True)[:-1]))
    done = with_a_run.planted("run", "calls.jsonl", *ROUGH, "--baseline", "run", "--out", "later")
    assert done.returncode == 3 and "cut short" in done.stdout


def test_a_merge_without_one_shard_says_so_last(with_a_run):
    assert with_a_run.planted("run", "calls.jsonl", *ROUGH, "--shard", "1/2", "--out", "one").returncode == 0
    done = with_a_run("merge", "one", "--out", "all")
    assert done.returncode == 3 and "shard 2/2 is missing" in done.stdout
    assert done.stdout.splitlines()[-1].startswith("The run is incomplete")
