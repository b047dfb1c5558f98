"""`difftest model` on backends that run the PyTorch file itself, and what it refuses."""

import pytest

from conftest import error_of

pytestmark = pytest.mark.slow

IMPORTS = "import os, sys, torch\nfrom torch import nn\nimport torch.nn.functional as F\n"
INPUTS = "def make_inputs():\n    return (torch.randn(2, 4, 8),)\n"
FAULTY = """
class Fragile(nn.Module):
    def forward(self, x):
        if "mindtorch" in sys.modules:
            os.abort()
        return x * 2

class Noisy(nn.Module):
    def forward(self, x):
        return F.dropout(x, 0.5, self.training)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.selu, self.noisy, self.fragile = nn.Linear(8, 8), nn.SELU(), Noisy(), Fragile()
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.last, self.gru = nn.Linear(8, 8), nn.GRU(8, 8)
        self.last.weight = self.first.weight

    def forward(self, x):
        x = self.fragile(self.noisy(self.selu(self.first(x)))).float()
        return self.last(self.attention(x, x, x, attn_mask=torch.ones(4, 4).triu(1).bool())[0])

def make_model():
    return Net()
"""
MISCOMPILED = """
class Inner(nn.Module):
    def forward(self, x):
        return x * (1.01 if torch.compiler.is_compiling() else 1)

def make_model():
    return nn.Sequential(nn.Linear(8, 8), nn.Sequential(nn.Tanh(), Inner()), nn.Linear(8, 2))
"""
PLAIN = "def make_model():\n    return nn.Linear(8, 2)\n"


def test_a_wrong_gradient_a_crash_and_a_wrong_layer_are_each_pinned(cli):
    # A file as an editor on Windows saves it.
    (cli.folder / "net.py").write_text(IMPORTS + FAULTY + INPUTS, encoding="utf-8-sig", newline="\r\n")
    done = cli("model", "net.py", "--steps", 1, "--out", "run")
    report = cli.json("run/model.json")
    [target] = report["backends"]["mindtorch"]["targets"]
    assert done.returncode == 1, done.stdout + done.stderr
    assert [(each["module"], each["phase"]) for each in target["culprits"]] == [
        ("selu", "backward"),
        ("fragile", "forward"),
        ("attention", "forward"),
    ]
    assert cli.finding(op="fragile")["verdict"] == "crash"
    assert all(each["script"] for each in target["culprits"])
    assert "optimizer.step(grads)" in done.stdout


def test_a_compilers_fault_is_narrowed_down_to_a_submodule(cli):
    (cli.folder / "net.py").write_text(IMPORTS + MISCOMPILED + INPUTS)
    done = cli("model", "net.py", "--backends", "torch", "--modes", "graph", "--steps", 0, "--out", "run")
    assert done.returncode == 1, done.stdout + done.stderr
    assert cli.json("run/model.json")["backends"]["torch"]["guilty"] == ["1.1"]
    assert error_of(cli.script(cli.finding(op="1.1")).stderr).startswith("AssertionError")


def test_a_model_that_is_always_random_does_not_pass(cli):
    noise = "torch.randn(2, generator=torch.Generator().manual_seed(0))"
    noisy = f"class Net(nn.Linear):\n    def forward(self, x):\n        return super().forward(x) + {noise}\n"
    (cli.folder / "net.py").write_text(IMPORTS + noisy + "def make_model():\n    return Net(8, 2)\n" + INPUTS)
    done = cli("model", "net.py", "--out", "run")
    assert done.returncode == 3
    assert "forward not compared" in done.stdout and "draws random numbers even in eval mode" in done.stdout


@pytest.mark.parametrize(
    ("text", "status", "told"),
    [
        (PLAIN, 2, "net.py: it defines no function make_inputs()"),
        (PLAIN.replace("8", "7") + INPUTS, 2, "the model raises on torch: RuntimeError: mat1 and mat2"),
        (
            "import no_such_package\n",
            3,
            "net.py:4: the environment of torch has no module no_such_package; add its package with --with",
        ),
        (PLAIN + INPUTS + "def loss(output):\n    return output\n", 2, "loss(output) returns one number"),
    ],
)
def test_a_file_that_does_not_work_on_pytorch_gets_a_message(cli, text, status, told):
    (cli.folder / "net.py").write_text(IMPORTS + text)
    done = cli("model", "net.py", "--backends", "torch", "--modes", "graph")
    assert (done.returncode, done.stdout) == (status, "")
    assert told in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["gone.py"], "gone.py: No such file"),
        (["broken.py"], "broken.py:2: "),
        (["net.py", "--backends", "ms,torch"], "--port ms=FILE"),
        (["net.py", "--port", "net.py"], "BACKEND=FILE"),
        (["net.py", "--port", "ms=net.py", "--backends", "mindtorch"], "not among the backends"),
        (["net.py", "--backends", "numpy"], "does not run models"),
        (["net.py", "--map", "a=b"], "there is no --port"),
        (["net.py", "--steps", "-1"], "from 0 to"),
    ],
)
def test_wrong_usage(cli, arguments, told):
    (cli.folder / "net.py").write_text(IMPORTS + PLAIN + INPUTS)
    (cli.folder / "broken.py").write_text("x = 1\ndef (\n")
    done = cli("model", *arguments)
    assert done.returncode == 2 and told in done.stderr
