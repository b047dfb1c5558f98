"""Models of real size: large weights stay in float32 on the reference, and what cannot fit is refused."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

# The same training with every weight in float64, and with the large ones in float32. One of those is tied, and one recurrent.
TWO_WAYS = """\
import copy, torch
from torch import nn
from difftest_backends.torch.float64 import use_float64
from difftest_backends.torch.large_steps import take_step

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.gru, self.head = nn.Embedding(512, 256), nn.GRU(256, 256), nn.Linear(256, 512)
        self.head.weight = self.words.weight
    def forward(self, tokens):
        return self.head(self.gru(self.words(tokens))[0].to(self.head.weight.dtype)).logsumexp(-1).mean()

def update(optimizer, weights, grads):
    for weight, gradient in zip(weights, grads):
        weight.grad = gradient
    optimizer.step()

def trained(net, step):
    weights, losses = list(net.parameters()), []
    optimizer = torch.optim.Adam(weights, 1e-3, eps=1e-4)
    for _ in range(3):
        losses.append(net(torch.arange(12).reshape(4, 3)))
        step(update, optimizer, weights, torch.autograd.grad(losses[-1], weights).__getitem__, True)
    return [loss.item() for loss in losses], optimizer

narrow = Net()
right, _ = trained(copy.deepcopy(narrow).double(), lambda update, made, weights, at, _: update(made, weights, map(at, range(99))))
use_float64(narrow)
losses, optimizer = trained(narrow, take_step)
assert losses[0] == right[0] and abs(losses[2] / right[2] - 1) < 1e-7 < abs(right[2] / right[1] - 1), (losses, right)
with torch._C.DisableTorchFunction():
    assert (narrow.words.weight.dtype, narrow.head.bias.dtype) == (torch.float32, torch.float64)
assert narrow.words.weight not in optimizer.state and narrow.head.bias in optimizer.state
"""
NET = """\
import torch
from torch import nn
def make_model():
    return nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 256))
def make_inputs():
    return torch.randn(3, 512)
def make_optimizer(parameters):
    return torch.optim.AdamW(parameters, 1e-3)
"""
PORT = """\
from mindspore import nn
from mindspore.experimental import optim
import pathlib
class Measuring(optim.AdamW):
    def __call__(self, gradients):
        files = pathlib.Path(__file__).with_name("scratch").rglob("*.arrays")
        with pathlib.Path(__file__).with_name("disk").open("a") as log:
            print(sum(file.stat().st_size for file in files), file=log)
        return super().__call__(gradients)
def make_model():
    return nn.SequentialCell(nn.Dense(512, 512), nn.ReLU(), nn.Dense(512, 256))
def make_optimizer(parameters):
    return Measuring(parameters, 1e-3)
"""


def test_large_weights_in_float32_give_the_same_truth(tmp_path):
    done = subprocess.run([sys.executable, "-c", TWO_WAYS], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_right_port_with_large_weights_agrees_and_its_files_do_not_pile_up(cli):
    cli.write({"net.py": NET, "port.py": PORT, "scratch/.keep": ""})
    command = ("model", "net.py", "--port", "ms=port.py", "--backends", "ms,torch", "--steps", 10)
    done = cli.planted(*command, TMPDIR=str(cli.folder / "scratch"))
    assert done.returncode == 0, done.stdout + done.stderr
    sizes = list(map(int, (cli.folder / "disk").read_text().split()))
    one_copy = 4 * 512 * 768
    assert one_copy < max(sizes[6:]) < max(sizes[:6]) + 2 * one_copy


def test_a_model_that_cannot_fit_is_refused_at_once(cli):
    huge = "def make_model():\n    return nn.ParameterList([torch.zeros(1).expand(10**12)])\n"
    cli.write({"net.py": NET + huge, "port.py": PORT})
    done = cli("model", "net.py", "--port", "ms=port.py", "--backends", "ms,torch", "--out", "run")
    assert done.returncode == 3 and "this model of 1,000,000,000,000 weights takes about" in done.stderr
    assert "With --forward-only it takes" in done.stderr and not (cli.folder / "run").exists()
