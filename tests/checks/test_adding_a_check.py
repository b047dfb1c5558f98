import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import difftest

VALUES = {"dtype": "float32", "shape": [8], "data": [0.11, 0.22, 0.33, 0.44, 0.55, 0.66, 0.77, 0.88]}
# Shrinking stops at a time limit, which a busy machine would reach before the smallest call.
SHRINK_FULLY = ("--shrink-seconds", "120")


@pytest.mark.parametrize(
    ("method", "failure"),
    [("assertion", "it is not odd"), ("unused", "Not equal to tolerance")],
    ids=["own", "default"],
)
def test_one_file_adds_a_check_that_runs_and_is_judged_shrunk_and_reproduced(cli, method, failure):
    copy = shutil.copytree(Path(difftest.__file__).parent, cli.folder / "copy/difftest")
    source = Path(__file__).with_name("toy_check.py").read_text()
    (copy / "_checks/builtin/odd.py").write_text(source.replace("def assertion", f"def {method}"))
    calls = cli.write_calls({"id": op, "op": op, "args": [VALUES]} for op in ("sin", "cos"))
    environment = os.environ | {"PYTHONPATH": str(copy.parent), "COLUMNS": "200"}

    assert "jvp, odd, output" in cli("run", "--help", env=environment).stdout
    options = ("--backends", "numpy", "--checks", "odd", *SHRINK_FULLY, "--out", "run")
    ended = cli("run", calls, *options, env=environment)
    assert ended.returncode == 1, ended.stdout + ended.stderr
    assert {(row["op"], row["check"], row["verdict"]) for row in cli.rows()} == {
        ("sin", "odd", "agree"),
        ("cos", "odd", "differ"),
    }

    [finding] = cli.json("run/findings.json")
    assert (finding["detail"]["call"], finding["label"]) == ("cos(float32([0.1]))", "")
    script = subprocess.run(
        [sys.executable, cli.folder / "run" / finding["repro"]], capture_output=True, text=True
    )
    assert "AssertionError" in script.stderr and failure in script.stderr
    assert cli(*finding["command"].split()[1:], env=environment).returncode == 1
