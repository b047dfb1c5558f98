import re
import subprocess
import sys

CASES = """
from difftest import Case, array
from difftest.families import sample

fine = Case("sin", sample(array([1, 2])))
known = Case("log1p", sample(array([1e-8]), id="mine"), compare="elementwise")
wrong = Case("signbit", sample(array([-0.0]), id="mine"), compare="exact")
absent = Case("cos", sample(array([1, 2])), ms=None)
"""
RULES = """
[[known]]
reason = "it rounds through 1 + x"
op = "log1p"
[[known]]
reason = "mended long ago"
op = "sin"
"""


def pytest_in(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-rA", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)


def test_a_users_cases_pass_xfail_fail_and_skip_under_xdist(tmp_path):
    (tmp_path / "cases").mkdir()
    (tmp_path / "cases/mine.py").write_text(CASES)
    (tmp_path / "rules.toml").write_text(RULES)
    options = ("--backends", "ms,torch", "--modes", "eager", "--checks", "output", "--known=rules.toml")
    done = pytest_in(tmp_path, "cases", *options, "-k", "ms-eager", "-n", "1")
    outcomes = dict(re.findall(r"^(PASSED|XFAIL|FAILED) cases/mine.py::(\S+)", done.stdout, re.MULTILINE))
    assert outcomes == {
        "PASSED": "sin[ms-eager-output]",
        "XFAIL": "log1p[ms-eager-output]",
        "FAILED": "signbit[ms-eager-output]",
    }
    assert "unsupported: ms has no counterpart" in done.stdout
    assert "import mindspore" in done.stdout
    assert re.search(r"stale rule.*rules.toml:5: mended long ago", done.stdout)


def test_a_projects_own_options_and_upstreams_marks_keep_working(tmp_path):
    (tmp_path / "conftest.py").write_text("def pytest_addoption(parser):\n    parser.addoption('--seed')\n")
    (tmp_path / "test_own.py").write_text(
        "import pytest\n@pytest.mark.level0\ndef test_seed(request):\n    assert request.config.getoption('--seed') == 'x'\n"
    )
    assert pytest_in(tmp_path, "--seed=x", "--strict-markers").returncode == 0


def test_an_unknown_backend_is_a_usage_error(tmp_path):
    (tmp_path / "my_cases.py").write_text(CASES)
    done = pytest_in(tmp_path, "--backends", "mindtoch")
    assert done.returncode != 0
    assert "Did you mean mindtorch" in done.stdout + done.stderr
