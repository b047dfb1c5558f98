"""`--export`, and the pairing of weights that it rests on."""

import json
import shlex
import subprocess
import sys

import numpy as np
import pytest

from difftest import UsageError
from difftest._models.export import check_replaceable
from difftest._models.options import model_options

NET = """\
import numpy as np
import torch
from torch import nn
def make_model():
    blocks = [nn.Sequential(nn.Conv1d(4, 4, 3, padding=1), nn.BatchNorm1d(4)) for _ in range(2)]
    net = nn.Sequential(nn.Sequential(*blocks), nn.Flatten(), nn.Linear(24, 3))
    net(3 * torch.randn(5, 4, 6) + 1)
    x = torch.randn(2, 4, 6)
    if x.dtype == torch.float32 and torch.initial_seed() == 0:
        np.savez("expected.npz", x=x.numpy(), y=net.eval()(x).detach().numpy())
    return net
def make_inputs():
    return torch.randn(5, 4, 6)
"""
PORT = """\
import mindspore as ms
from mindspore import nn
class Block(nn.Cell):
    def __init__(self):
        super().__init__()
        self.norm, self.conv = nn.BatchNorm1d(4), nn.Conv1d(4, 4, 3, has_bias=True)
    def construct(self, x):
        return self.norm(self.conv(x))
class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.head, self.blocks = nn.Dense(24, 3), nn.SequentialCell(Block(), Block())
    def construct(self, x):
        return self.head(self.blocks(x).reshape(-1, 24))
def make_model():
    return Net()
"""
PLAIN = """\
import contextlib, json, mindspore as ms, numpy as np, port
with contextlib.suppress(SystemError):  # Beside NumPy 2, MindSpore's first view raises.
    ms.Tensor([[1.0]]).swapaxes(0, 1)
outputs = []
for suffix in ("ckpt", "safetensors"):
    net = port.make_model()
    assert ms.load_param_into_net(net, ms.load_checkpoint(f"net.{suffix}", format=suffix)) == ([], [])
    outputs.append(net(ms.Tensor(np.load("expected.npz")["x"])).asnumpy().tolist())
print(json.dumps(outputs))
"""
MAPS = ["--map", "0.*.0=blocks.*.conv", "--map", "0.*.1=blocks.*.norm", "--map", "2=head"]
COMMAND = (
    "model",
    "net.py",
    "--port",
    "ms=port.py",
    "--backends",
    "ms,torch",
    "--forward-only",
    "--out",
    "run",
)


@pytest.fixture
def project(cli):
    cli.write({"net.py": NET, "port.py": PORT})
    return cli


@pytest.mark.slow
def test_maps_are_suggested_by_the_order_of_calls_and_not_applied(project):
    done = project(*COMMAND)
    assert done.returncode == 2
    assert shlex.split(done.stderr.partition("add those that are right:")[2].replace("\\\n", "")) == MAPS


@pytest.mark.slow
def test_a_plain_script_loads_the_unperturbed_weights(project):
    done = project(*COMMAND, *MAPS, "--export", "net.ckpt")
    assert done.returncode == 0 and "Wrote 14 tensors to net.ckpt" in done.stdout, done.stdout + done.stderr
    pairing = project.json("run/model.json")["backends"]["ms"]["pairing"]
    assert pairing["0.1.0.weight"] == {
        "path": "blocks.1.conv.weight",
        "name": "blocks.1.conv.weight",
        "shape": [4, 4, 1, 3],
    }
    assert pairing["0.0.1.running_var"]["name"] == "blocks.0.norm.moving_variance"
    check_replaceable(project.folder / "net.ckpt")

    # A difference that a rule accepts does not stop the export.
    project.write(
        {
            "port.py": PORT.replace("(-1, 24))", "(-1, 24)) * 1.001"),
            "known.toml": '[[known]]\nreason = "Meant."\nop = "(model)"\n',
        }
    )
    done = project(*COMMAND, *MAPS, "--export", "net.safetensors", "--known", "known.toml")
    assert done.returncode == 0 and "but for the known differences" in done.stdout, done.stdout + done.stderr

    project.write({"port.py": PORT})
    plain = subprocess.run([sys.executable, "-c", PLAIN], cwd=project.folder, capture_output=True, text=True)
    assert plain.returncode == 0, plain.stderr
    expected = np.load(project.folder / "expected.npz")["y"]
    np.testing.assert_allclose(json.loads(plain.stdout.splitlines()[-1]), [expected, expected], atol=1e-5)

    with (project.folder / "net.ckpt").open("ab") as file:
        file.write(b"trained further")
    with pytest.raises(UsageError, match="not a checkpoint that difftest wrote"):
        check_replaceable(project.folder / "net.ckpt")


@pytest.mark.slow
def test_a_port_that_its_own_loader_cannot_fill_gets_no_checkpoint(project):
    one_name = "def make_model():\n    net = Net()\n    net.blocks[1].conv.bias.name = 'blocks.0.conv.bias'\n    return net\n"
    project.write({"port.py": PORT + one_name})
    done = project(*COMMAND, *MAPS, "--export", "net.ckpt")
    assert done.returncode == 3 and "are all named blocks.0.conv.bias" in done.stdout, (
        done.stdout + done.stderr
    )
    assert not (project.folder / "net.ckpt").exists()


def test_a_file_of_the_users_is_refused_before_anything_starts(project):
    project.write({"net.ckpt": "mine"})
    done = project(*COMMAND, "--export", "net.ckpt")
    assert done.returncode == 2 and "would be overwritten" in done.stderr
    assert (project.folder / "net.ckpt").read_text() == "mine"


@pytest.mark.parametrize(
    ("model", "port", "export", "message"),
    [
        ("net.py", "ms=port.py", "net.pt", r"ends in \.ckpt or \.safetensors"),
        ("net.py", None, "net.ckpt", "needs --port ms=FILE"),
        ("hf:gpt2", "ms=mindone", "net.ckpt", "needs --pretrained"),
    ],
)
def test_wrong_usage_is_refused(project, monkeypatch, model, port, export, message):
    monkeypatch.chdir(project.folder)
    with pytest.raises(UsageError, match=message):
        model_options(model, port, None, (), None, {}, export=export)
