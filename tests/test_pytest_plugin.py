import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from conftest import Command, tensor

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
    done = pytest_in(tmp_path, "cases", *options, "-k", "ms-eager", "-n", "1", "--junitxml=junit.xml")
    outcomes = dict(re.findall(r"^(PASSED|XFAIL|FAILED) cases/mine.py::(\S+)", done.stdout, re.MULTILINE))
    assert outcomes == {
        "PASSED": "sin[ms-eager-output]",
        "XFAIL": "log1p[ms-eager-output]",
        "FAILED": "signbit[ms-eager-output]",
    }
    assert "unsupported: ms has no counterpart" in done.stdout
    assert "import mindspore" in done.stdout
    assert re.search(r"stale rule.*rules.toml:5: mended long ago", done.stdout)
    assert (
        "<properties" not in (tmp_path / "junit.xml").read_text()
    )  # which Jenkins' schema rejects in a test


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


def test_a_named_file_with_ordinary_tests_needs_no_case(tmp_path):
    Command(tmp_path).write(
        {
            "plain.py": "import difftest\ndef test_it(): pass\n",
            "unit.py": "import difftest, unittest\nclass Own(unittest.TestCase):\n    def test_it(self): pass\n",
            "package/__init__.py": "ONE = 1\n",
            "package/relative.py": "import difftest\nfrom . import ONE\nclass TestOwn:\n    def test_it(self): pass\n",
            "both.py": CASES + "def test_it(): pass\n",
            "neither.py": "import difftest\n",
        }
    )
    done = pytest_in(tmp_path, "plain.py", "unit.py", "package/relative.py")
    assert done.returncode == 0 and "3 passed" in done.stdout, done.stdout
    listed = pytest_in(tmp_path, "both.py", "neither.py", "--collect-only", "-q").stdout
    assert "both.py::test_it" in listed and "both.py::sin[ms-eager-output]" in listed
    assert "neither.py:1: the file has no case" in listed


STRANGER = {
    "cases/sums.jsonl": '{"op": "add", "args": [1, 2]}\n{"op": "conv", "dtype": "f32", "shape": [2]}\n',
    "cases/wipe.py": '"""Unlike this:\n\nimport difftest\n"""\nopen("ran", "w")\n',
    "deep/er/conftest.py": "def pytest_addoption(parser):\n    parser.addoption('--devices', default='own')\n",
    "deep/er/test_own.py": (
        "import sys\n"
        "def test_own(request):\n"
        "    assert request.config.getoption('--devices') == 'own' and 'numpy' not in sys.modules\n"
    ),
}


@pytest.fixture
def cli():
    """Its folder lies outside pytest's, where the tests' own difftest.toml would make any project a user."""
    with tempfile.TemporaryDirectory() as folder:
        yield Command(Path(folder))


@pytest.mark.parametrize("arguments", [(), ("--timeout", "5")])
def test_a_project_that_does_not_use_difftest_sees_no_change(cli, arguments):
    cli.write(STRANGER)
    with_it, without = (
        pytest_in(cli.folder, "-q", "-p", "no:hypothesispytest", *arguments, *more)
        for more in ((), ("-p", "no:difftest"))
    )
    assert with_it.returncode == without.returncode == (4 if arguments else 0), with_it.stdout
    assert not (cli.folder / "ran").exists()


def test_a_project_that_does_keeps_its_files_and_short_options_beside_a_strangers(cli):
    cli.write(
        STRANGER | {"cases/mine.py": CASES, "cases/slip.py": "import difftest\n(", "cases/_made.py": CASES}
    )
    cli.write({"cases/through.py": "from _made import fine  # a case of difftest's\n"})
    cli.write_calls([{"op": "sin", "args": [tensor([1])]}], "cases/calls.jsonl")
    cli.write_calls([{"op": "arange", "args": [3]}], "cases/made.jsonl")
    program = {"args": [tensor([1])], "steps": [{"op": "sin", "args": [{"ref": "x0"}]}]}
    cli.write_calls([program], "cases/program.jsonl")
    done = pytest_in(
        cli.folder, "--collect-only", "-q", "--backends=ms,torch", "--modes", "eager", "--devices", "cpu"
    )
    collected = set(re.findall(r"^\w+/([\w./]+)::", done.stdout, re.MULTILINE))
    assert collected == {
        "mine.py",
        "through.py",
        "calls.jsonl",
        "made.jsonl",
        "program.jsonl",
        "er/test_own.py",
    }
    assert "slip.py:2" in done.stdout and "graph" not in done.stdout
