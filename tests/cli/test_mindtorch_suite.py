"""The suite that ships in mindtorch's wheel cannot tell our helpers from its own."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

RUNNER = Path(__file__).with_name("suites") / "run_mindtorch_suite.py"


@pytest.mark.environments
def test_mindtorchs_own_tests_end_alike_with_our_helpers(tmp_path):
    # mindtorch follows this release of PyTorch, which has no wheel for a Python after 3.10.
    packages = ("--with", "torch==1.12.1", "--with", "pytest")
    command = [sys.executable, "-m", "difftest", "exec", "mindtorch", *packages, "--"]
    variables = {name: value for name, value in os.environ.items() if name not in ("TEST_MODE", "TEST_ERROR")}
    subprocess.run([*command, "python", RUNNER, "**/test_*.py"], cwd=tmp_path, env=variables, check=True)

    outcomes = json.loads((tmp_path / "outcomes.json").read_text())
    counts = Counter(outcomes["theirs"].values())
    print(f"{counts.total()} tests: {dict(counts)}")
    assert outcomes["ours"] == outcomes["theirs"], f"each file's log is under {tmp_path}"
    assert counts["passed"] > 1900
