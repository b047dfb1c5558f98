"""A port that is an installed library: its lines, its repeated modules and its tied weights."""

import json

import pytest

pytestmark = pytest.mark.slow

NET = """\
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.act = nn.GELU()
    def forward(self, x):
        return self.act(x) + x

class Scale(nn.Module):
    def forward(self, x):
        return x * 2

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(5, 4), nn.Linear(4, 5, bias=False)
        self.head.weight = self.embed.weight
        self.blocks = nn.Sequential(*(Block() for _ in range(4)))
        self.scale, self.last = Scale(), Scale()
        self.left, self.right = nn.Linear(4, 4), nn.Linear(4, 4)
    def forward(self, ids):
        return self.head(self.right(self.left(self.last(self.scale(self.blocks(self.embed(ids)))))))

def make_model(): return Net()
def make_inputs(): return torch.tensor([[0, 1, 4], [2, 3, 1]])
"""
LIBRARY = """\
import functools
from mindspore import nn

def logged(function):
    @functools.wraps(function)
    def wrapper(*args): return function(*args)
    return wrapper

class Layer(nn.Cell):
    def __call__(self, *args): return super().__call__(*args)

class Block(Layer):
    def __init__(self):
        super().__init__()
        self.act = nn.GELU()
    def construct(self, x):
        return self.act(x) + x

class Scale(Layer):
    @logged
    def construct(self, x):  # thrice
        return x * 3

class Last(Layer):
    def construct(self, x):
        return LAST

def misshapen(x):
    return x.reshape(7, 7)

class Net(Layer):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(5, 4), nn.Dense(4, 5, has_bias=False)
        self.blocks = nn.SequentialCell([Block() for _ in range(4)])
        self.scale, self.last = Scale(), Last()
        self.left, self.right = nn.Dense(4, 4), nn.Dense(4, 4)
        self.right.weight = self.left.weight
    def construct(self, ids):
        return self.head(self.right(self.left(self.last(self.scale(self.blocks(self.embed(ids)) + 1)))))
"""
PORT = """\
import os, sys
sys.path.append(os.path.join(os.path.dirname(os.path.abspath(__file__)), "installed"))
from zoolib.models import Net
def make_model():
    return Net()
"""


def line_of(text):
    [number] = [number for number, line in enumerate(LIBRARY.splitlines(), 1) if text in line]
    return f"zoolib/models.py:{number}"


@pytest.fixture(scope="module")
def done(shared_cli):
    folder = shared_cli.folder
    for name in ("zoolib", "zoolib-1.0.dist-info"):
        (folder / "installed" / name).mkdir(parents=True)
    (folder / "installed/zoolib/models.py").write_text(LIBRARY.replace("LAST", "misshapen(x)"))
    (folder / "net.py").write_text(NET)
    (folder / "port.py").write_text(PORT)
    options = (
        "--port",
        "ms=port.py",
        "--backends",
        "ms,torch",
        "--no-self-check",
        "--steps",
        1,
        "--out",
        "run",
    )
    ended = shared_cli("model", "net.py", *options)
    assert ended.returncode == 1, ended.stdout + ended.stderr
    return ended


@pytest.fixture
def answer(shared_cli, done):
    return shared_cli.json("run/model.json")["backends"]["ms"]


def first_fault(answer, module):
    return next(each for each in answer["targets"][0]["culprits"] if each["module"] == module)


@pytest.mark.parametrize(
    ("module", "text"),
    [
        ("blocks.2.act", "nn.GELU()"),
        ("scale", "# thrice"),
        ("", "return self.head("),
        ("last", "x.reshape(7, 7)"),
    ],
    ids=["creation", "definition", "call", "error"],
)
def test_the_librarys_line_is_given_with_the_users(answer, done, module, text):
    culprit = first_fault(answer, module)
    assert (culprit["library_line"], culprit["line"]) == (line_of(text), "port.py:5")
    assert (
        f"   library {line_of(text)}: {culprit['library_code']}\n   line    port.py:5: return Net()"
        in done.stdout
    )


def test_modules_of_one_cause_are_one_entry(shared_cli, done):
    assert [done.stdout.count(f"(GELU), {phase}") for phase in ("forward", "backward")] == [1, 0]
    assert "   also    blocks.1.act, blocks.2.act, blocks.3.act\n" in done.stdout
    causes = [sorted(cause["ops"]) for cause in shared_cli.json("run/causes.json")]
    assert [f"blocks.{number}.act" for number in range(4)] in causes
    assert ["scale"] in causes


def test_weights_that_one_side_ties_are_named(answer):
    untied = "embed.weight is tied to head.weight in PyTorch, and not on ms"
    tied = "left.weight is tied to right.weight on ms, and not in PyTorch"
    assert {f"{untied}.", f"{tied}."} <= set(answer["notes"])
    assert first_fault(answer, "left")["why"] == tied
    assert first_fault(answer, "")["why"] == ""


def test_a_trace_keeps_the_calls_of_each_line_of_a_library(cli):
    library = cli.folder / "site-packages"
    library.mkdir()
    lines = ["import torch", "def f(x):", *["    torch.cat([x, x])"] * 3, "    torch.nn.init.ones_(x)"]
    (library / "lib.py").write_text("\n".join(lines))
    script = "import sys, torch\nsys.path.append('site-packages')\nimport lib\nlib.f(torch.zeros(2))\n"
    (cli.folder / "train.py").write_text(script)
    assert cli("trace", "train.py").returncode == 0
    metas = [
        json.loads(line).get("meta", {}) for line in (cli.folder / "calls.jsonl").read_text().splitlines()
    ]
    assert [(meta["source"], meta["library"]) for meta in metas if "library" in meta] == [
        ("train.py:4", f"lib.py:{number}: {lines[number - 1].strip()}") for number in (3, 4, 5, 6)
    ]
