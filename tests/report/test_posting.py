"""What is made to be posted has no path with the user's home or project, also where their names are not UTF-8."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from conftest import ROUGH, Command, error_of, tensor, with_planted
from difftest._data.commands import quoted
from difftest._data.folders import PathHider

GBK = os.fsdecode("测试".encode("gbk"))
SECRETS = (b"wumpus", b"xanadu")
REPORTS = ("--junit", "junit.xml", "--markdown", "summary.md", "--table", "table.md")
KERNELS = """\
import numpy as np

def off(x):
    return x * 2.5

def reading(x):
    return np.load(__file__ + ".npy")
"""
CASES = """\
from difftest import Case, array
from difftest.families import sample

ONE = sample(array([1.0, -2.0]))
cases = [
    Case(name, ONE, params="input", plain="input * 2", rough=f"kernels.{name}(input)", grad=False)
    for name in ("off", "reading")
] + [Case("absent", ONE, params="input", plain="input * 2", rough="nowhere.double", grad=False)]
"""
STALE = '[[known]]\nreason = "Daë Tänâ"\nop = "cos"\n'
NET = """\
import torch

def make_model():
    assert open("settings.txt").read()
    return torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.LeakyReLU())

def make_inputs():
    return torch.randn(4, 3)
"""
LAYERS = """\
from mindspore import nn, ops

class Activation(nn.Cell):
    def construct(self, x):
        return ops.leaky_relu(x)
"""
PORT = """\
from layers import Activation
from mindspore import nn

def make_model():
    assert open("settings.txt").read()
    return nn.SequentialCell(nn.Dense(3, 3), Activation())
"""


class User(Command):
    """A user with a home and a project whose names show wherever they leak."""

    def __init__(self, root, project):
        super().__init__(root / project)
        self.home, self.elsewhere = root / "home-wumpus", root / "elsewhere"
        for folder in (self.folder, self.home, self.elsewhere):
            folder.mkdir(parents=True, exist_ok=True)

    def difftest(self, *words):
        done = self.planted(*words, HOME=str(self.home), DIFFTEST_CACHE=str(self.home / "cache"))
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def assert_nothing_leaks(self, run):
        here = Command(self.elsewhere)
        assert here("report", run, *REPORTS).returncode == 0
        ElementTree.parse(self.elsewhere / "junit.xml")
        posted = [
            run / "report.html",
            *run.glob("findings/*/*"),
            *(self.elsewhere / name for name in REPORTS[1::2]),
        ]
        texts = {path: path.read_bytes() for path in posted if path.suffix != ".npz"}
        texts["rules"] = here("known", "1", "--run", run).stdout.encode()
        assert sum(Path(name).name in ("repro.py", "cause.md") for name in texts) >= 2 and texts["rules"]
        for name, text in texts.items():
            text.decode()
            assert not [line[:300] for line in text.splitlines() if any(word in line for word in SECRETS)], (
                name
            )


def python(script, folder):
    environment = {**os.environ, "PYTHONPATH": with_planted()}
    words = [sys.executable, script]
    return error_of(subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True).stderr)


@pytest.mark.parametrize(
    ("project", "is_inside"),
    [
        (f"home-wumpus/xanadu & {GBK}", True),
        pytest.param("data/xanadu", True, marks=pytest.mark.slow),
        pytest.param("home-wumpus/xanadu", False, marks=pytest.mark.slow),
    ],
    ids=["gbk-in-home", "outside-home", "from-elsewhere"],
)
def test_a_run_of_kernels_and_calls(tmp_path, project, is_inside):
    user = User(tmp_path, project)
    own = user.folder
    user.write({"ours/kernels.py": KERNELS, "ours/cases.py": CASES, "known.toml": STALE})
    metas = {"sin": {"source": f"{own}/train.py:3", "library": f"{user.home}/lib.py:1"}, "cos": None}
    user.write_calls({"op": op, "args": [tensor([1])], "meta": meta} for op, meta in metas.items())
    user.folder = own if is_inside else user.elsewhere
    run = own / "run" if project.startswith("data") else tmp_path / "run"
    files = (own / "ours/cases.py", own / "calls.jsonl", "--known", own / "known.toml")
    assert user.difftest("run", *files, *ROUGH[:2], "--out", run).returncode in (1, 3)
    user.assert_nothing_leaks(run)
    assert b"kernels.py.npy" in (run / "report.html").read_bytes()

    [script] = run.glob("findings/off-*/repro.py")
    assert python(script, "/").startswith("AssertionError")
    (copy := user.home / "posted.py").write_bytes(script.read_bytes())
    assert python(copy, own if is_inside else own / "ours").startswith("AssertionError")
    assert python(copy, "/").startswith("Run this script in the folder that has")


@pytest.mark.slow
def test_a_model(tmp_path):
    user = User(tmp_path, f"home-wumpus/xanadu{GBK}")
    user.write({"net.py": NET, "ports/port.py": PORT, "ports/layers.py": LAYERS, "settings.txt": "wide"})
    words = ("model", "net.py", "--port", "ms=ports/port.py", "--backends", "ms,torch", "--steps", "0")
    assert user.difftest(*words, "--modes", "graph", "--no-self-check", "--out", "run").returncode == 1
    assert {(row["mode"], row["kind"]) for row in user.rows() if row["kind"]} == {("eager", "value")}
    user.assert_nothing_leaks(user.folder / "run")
    assert python(user.folder / "run" / user.json("run/findings.json")[0]["repro"], "/").startswith(
        "AssertionError"
    )


@pytest.mark.slow
def test_a_trace(tmp_path):
    user = User(tmp_path, f"home-wumpus/xanadu{GBK}")
    user.write({"train.py": "import torch\ntorch.ones(99).sin()\n"})
    script, user.folder = user.folder / "train.py", user.elsewhere
    assert user.difftest("trace", script).returncode == 0
    texts = [(user.elsewhere / name).read_bytes() for name in ("calls.jsonl", "calls.trace.json")]
    assert b"train.py:2" in texts[0] and not any(word in text for word in SECRETS for text in texts)


def test_the_failures_of_the_pytest_plugin(tmp_path):
    user = User(tmp_path, f"home-wumpus/xanadu{GBK}")
    user.write({"cases/kernels.py": KERNELS, "cases/mine.py": CASES})
    words = [
        "cases/mine.py",
        "--difftest-backends",
        ROUGH[1],
        "--junitxml",
        "junit.xml",
        "-p",
        "no:cacheprovider",
    ]
    environment = {**os.environ, "PYTHONPATH": with_planted(), "HOME": str(user.home)}
    subprocess.run(
        [sys.executable, "-m", "pytest", *words], cwd=user.folder, env=environment, capture_output=True
    )
    text = (user.folder / "junit.xml").read_bytes()
    assert b"cases/kernels.py.npy" in text and not any(word in text for word in SECRETS)


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ('File "/u/ann/my net/a.py", line 3', 'File "a.py", line 3'),
        ("in /u/ann/my net.", "in .."),
        ("/u/ann/.cache/x and /u/anne/x", "~/.cache/x and /u/anne/x"),
        ("/data/ann/cases/a.py:1", ".../a.py:1"),
        ("at /opt/ann/lib/python3.9/site-packages/ms/a.py:7", "at .../site-packages/ms/a.py:7"),
        ("recorded in /home/bob/a.py", "recorded in ~/a.py"),
        ("x /= 2; no file /u/ann/my n…", "x /= 2; no file …"),
        (r"'one\n/u/ann/my net/a.py'", r"'one\na.py'"),
        ("file:///u/ann/a.whl", "file://~/a.whl"),
        ("1/2 at https://host/u/ann/x, ccsrc/home/a.cc", "1/2 at https://host/u/ann/x, ccsrc/home/a.cc"),
    ],
)
def test_how_a_path_is_shown(text, hidden):
    folders = {"project": "/u/ann/my net", "home": "/u/ann", "0123abcd": "/data/ann/cases"}
    assert PathHider(folders).text(text) == hidden


@pytest.mark.parametrize(
    "variables",
    [{"PYTHONIOENCODING": "gbk"}, {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}],
    ids=["gbk", "C"],
)
def test_a_terminal_that_lacks_a_character_shows_its_escape(cli, variables):
    cli.write({"known.toml": STALE})
    metas = {"sin": {"source": f"{GBK}.py:3", "code": "é \ud800"}, "cos": None}
    cli.write_calls({"op": op, "args": [tensor([1])], "meta": meta} for op, meta in metas.items())
    environment = {**os.environ, **variables, "PYTHONPATH": with_planted()}

    def output(*words, status=0):
        done = cli(*words, env=environment, errors="replace")
        assert (done.returncode, done.stderr) == (status, "")
        return done.stdout

    shown = output("run", "calls.jsonl", *ROUGH[:2], "--known", "known.toml", "--out", GBK, status=1)
    assert r"Da\xeb T\xe4n\xe2" in shown and r"\udcb2\udce2\udcca\udcd4.py:3" in output("show", "1")
    output("report", GBK, *REPORTS)
    assert "Daë Tänâ" in (cli.folder / "summary.md").read_text()
    assert json.loads((cli.folder / GBK / "findings.json").read_text())[0]["meta"] == metas["sin"]


def test_a_command_with_a_name_in_gbk_can_be_pasted():
    word = f"it's a\\{GBK}b"
    assert subprocess.check_output(["bash", "-c", f"printf %s {quoted(word)}"]) == os.fsencode(word)
