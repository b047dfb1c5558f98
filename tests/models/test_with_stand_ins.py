"""A port that is written for Ascend is judged on a CPU, and a kernel's fault is not the port's."""

import subprocess
import sys

import pytest

from conftest import error_of

pytestmark = pytest.mark.slow
NET = """\
import torch
from torch import nn
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
    def forward(self, x):
        y = self.fc(x)
        {}
        return y
make_model = Net
make_inputs = lambda: (torch.randn(3, 4),)
"""
PORT = """\
from mindspore import mint, nn
torch = mint
class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.fc = nn.Dense(4, 4)
    def construct(self, x):
        y = self.fc(x)
        {}
        return y
make_model = Net
"""
NEEDS_A_KERNEL = "y = y * torch.arange(4)"


def compare(cli, net, port, *flags):
    cli.write({"net.py": NET.format(net), "port.py": PORT.format(port)})
    flags = ("--port", "ms=port.py", "--backends", "ms,torch", "--steps", 0, "--out", "run", *flags)
    return cli("model", "net.py", *flags), cli.json("run/model.json")["backends"]["ms"]


def test_without_them_a_missing_kernel_fails_with_a_hint(cli):
    done, answer = compare(cli, NEEDS_A_KERNEL, NEEDS_A_KERNEL)
    assert (done.returncode, answer["stand_ins"]) == (1, []) and "--stand-ins supplies" in done.stdout


def test_a_slip_is_found_and_its_script_runs_alone(cli):
    done, answer = compare(cli, NEEDS_A_KERNEL, "y = y * torch.arange(1, 5)", "--stand-ins")
    assert (done.returncode, answer["guilty"], answer["stand_ins"]) == (1, [""], ["mint.arange"])
    assert "Stand-ins ran on ms" in done.stdout and "--stand-ins" in cli.finding()["command"]
    script = cli.folder / "run" / cli.finding()["repro"]
    alone = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300)
    assert error_of(alone.stderr).startswith("AssertionError"), alone.stderr


def test_a_wrong_kernel_is_reported_and_the_port_is_not_guilty(cli):
    adding = "y = y * 1; y.narrow(1, 1, 2).add_(x.narrow(1, 0, 2))"
    done, answer = compare(cli, adding, adding, "--stand-ins")
    assert (done.returncode, answer["guilty"]) == (0, []), done.stdout
    assert [op.partition("(")[0] for op in answer["wrong_kernels"]] == ["Tensor.add_"]
    assert "Wrong kernels on ms" in done.stdout


def test_a_kernel_without_a_stand_in_is_not_compared(cli):
    lacking = "y = torch.linalg.qr(y)[1]"
    done, answer = compare(cli, lacking, lacking, "--stand-ins")
    assert (done.returncode, answer["guilty"]) == (3, []) and "cannot run on this device" in done.stdout


def in_bfloat16(cli, code):
    net = NET.format(code).replace("(4, 4)", "(4, 4).bfloat16()").replace("(3, 4),", "(3, 4).bfloat16(),")
    cast = "nn.Dense(4, 4); [p.set_dtype(bfloat16) for p in self.fc.get_parameters()]"
    port = "from mindspore import bfloat16\n" + PORT.format(code).replace("nn.Dense(4, 4)", cast)
    cli.write({"net.py": net, "port.py": port})
    return cli(
        "model", "net.py", "--port", "ms=port.py", "--backends", "ms,torch", "--steps", 0, "--stand-ins"
    )


def test_layers_in_bfloat16_are_compared(cli):
    done = in_bfloat16(cli, "y = torch.tanh(y)")
    assert done.returncode == 0 and "backward agrees" in done.stdout, done.stdout + done.stderr


def test_a_gradient_that_lacks_a_kernel_for_the_models_dtype_is_no_fault_of_the_port(cli):
    done = in_bfloat16(cli, "y = y * self.fc.bias")
    assert done.returncode == 3 and "backward not compared" in done.stdout, done.stdout + done.stderr
