"""Right ports pass, wrong ones fail, and the blame falls on the module to mend."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
ON_MS = ("--port", "ms=port.py", "--backends", "ms,torch", "--steps", 1, "--out", "run")
# For each guilty module in the order in which they run: the right text, the slip, the phase, and a part of the message.
SLIPS = {
    "masking.attend": ("scores * temperature +", "scores * temperature * 1.1 +", "forward", "its output"),
    "maskedlogits": ("self.fc(x).masked_fill", "(self.fc(x) + 0.01).masked_fill", "forward", "12 of 48"),
    "residual": (
        "x + self.drop(self.fc(x))",
        "self.drop(x + self.fc(x))",
        "forward",
        "passes to residual.drop",
    ),
    "channels": ("ops.dropout2d(", "ops.dropout(", "forward", "PyTorch's dropout of channels at 0.5"),
    "attention": ("ops.dropout(weights, 0.25, self.training)", "weights", "forward", "it applies no dropout"),
    "norm": ("+ 1e-5", "+ 1e-6", "forward", "on small inputs"),
    "gelu": ('/ 5, "none"', '/ 5, "tanh"', "forward", "its output"),
    "halfbuffer": ("self.fc(x) * 1.0", "self.fc(x) * 1.0001", "forward", "by up to 1.0e-04"),
    "faint": ("self.fc(x * 1)", "self.fc(x * 2)", "forward", "passes to faint.fc"),
    "tripled": ("gradient * 3", "gradient * 3.1", "backward", "the gradient of its input"),
    "reading": ("@ self.fc.weight", "@ ops.stop_gradient(self.fc.weight)", "backward", "reading.fc.weight"),
    "": ("int(x.argmax())", "int(x.argmin())", "forward", "its output 15"),
}
NET = """\
import torch
from torch import nn
import torch.nn.functional as F
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.drop = nn.Linear(8, 8), nn.Dropout(0.25)
    def forward(self, x):
        y = self.fc(x)
        return {}
def make_inputs():
    return (torch.randn(6, 8),)
def make_model():
    return Net()
"""
PORT = """\
import mindspore as ms
from mindspore import nn, ops
from mindspore.experimental import optim
class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.fc, self.drop = nn.Dense(8, 8), nn.Dropout(p=0.25)
    def construct(self, x):
        y = self.fc(x)
        return {}
def make_model():
    return Net()
"""


def answer(cli):
    return cli.json("run/model.json")["backends"]["ms"]


def compare(cli, net, port, *flags, net_ends="", port_ends=""):
    cli.write({"net.py": NET.format(net) + net_ends, "port.py": PORT.format(port) + port_ends})
    done = cli("model", "net.py", *ON_MS, *flags)
    assert done.returncode != 2 and "Traceback" not in done.stderr, done.stderr
    return done, answer(cli)["targets"][-1]


def test_a_port_that_does_much_in_its_own_way_agrees(cli):
    (cli.folder / "port.py").write_text((HERE / "branches_ms.py").read_text())
    done = cli("model", HERE / "branches.py", *ON_MS)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.startswith("ms (cpu, eager): forward agrees to ")
    for note in ("an input of masking.attend", "selects graph mode", "the Cache among the outputs"):
        assert note in done.stdout
    # MindSpore's tanh is up to 1e-4 off near 5, which the resolution owns up to.
    assert 1e-5 < answer(cli)["targets"][0]["resolutions"]["forward"] < 1e-3


@pytest.fixture(scope="module")
def culprits(shared_cli):
    text = (HERE / "branches_ms.py").read_text()
    for right, wrong, *_ in SLIPS.values():
        assert text.count(right) == 1
        text = text.replace(right, wrong)
    (shared_cli.folder / "port.py").write_text(text)
    assert shared_cli("model", HERE / "branches.py", *ON_MS).returncode == 1
    return answer(shared_cli)["targets"][0]["culprits"]


def test_each_slip_is_one_fault_of_its_own_module_and_nothing_else_is_guilty(culprits):
    assert [(culprit["module"], culprit["phase"]) for culprit in culprits] == [
        (module, slip[2]) for module, slip in SLIPS.items()
    ]


@pytest.mark.parametrize("module", SLIPS)
def test_the_fault_is_described_and_its_script_shows_it(culprits, module):
    [culprit] = [culprit for culprit in culprits if culprit["module"] == module]
    assert SLIPS[module][3] in f"{culprit['message']}; {culprit['why']}"
    assert culprit["shown_by_script"]


@pytest.mark.parametrize("module", ["norm", "residual"])
def test_the_script_of_a_slip_between_layers_passes_once_it_is_mended(shared_cli, culprits, module, tmp_path):
    [script] = [
        shared_cli.folder / "run" / culprit["script"] for culprit in culprits if culprit["module"] == module
    ]
    (tmp_path / "port.py").write_text((HERE / "branches_ms.py").read_text())
    (tmp_path / "arrays.npz").write_bytes(script.with_name("arrays.npz").read_bytes())
    (tmp_path / "repro.py").write_text(script.read_text().replace(str(shared_cli.folder), str(tmp_path)))
    done = subprocess.run(
        [sys.executable, tmp_path / "repro.py"], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("net", "port", "message"),
    [
        ("y", "y, y * 3", "it returns 2 tensors or numbers, not 1"),
        ("y, y.argmax(-1)", "y, y.argmax(-1).half()", "its output 1 is float16, not int64"),
        ("F.dropout(y, 0.5, self.training)", "ops.dropout(y, 0.5)", "in eval mode, its output"),
    ],
)
def test_a_wrong_result_of_the_model_itself(cli, net, port, message):
    done, target = compare(cli, net, port)
    [culprit] = target["culprits"]
    assert (done.returncode, culprit["shown_by_script"]) == (1, True) and message in culprit["message"]
    assert "forward differs, backward inherits the fault, training inherits" in done.stdout


def test_a_rule_for_a_small_fault_does_not_hide_a_grave_one(cli):
    cli.write({"known.toml": '[[known]]\nreason = "Rounding."\nop = "(model)"\nkind = "precision"\n'})
    done, target = compare(cli, "y", "ops.stop_gradient(y) * 1.0001", "--known", "known.toml")
    assert [(culprit["phase"], culprit["known"]) for culprit in target["culprits"]] == [
        ("forward", True),
        ("backward", False),
    ]
    assert done.returncode == 1


def test_gradients_a_little_too_large_are_found_in_float16(cli):
    in_half = "make_model = lambda: Net().half()\nmake_inputs = lambda: (torch.randn(6, 8).half(),)\n"
    port = "y + (y - ops.stop_gradient(y)) * 0.02"
    halving = (
        "def make_model():\n    net = Net()\n    net.fc = nn.Dense(8, 8, dtype=ms.float16)\n    return net\n"
    )
    _, target = compare(cli, "y", port, net_ends=in_half, port_ends=halving)
    assert list(target["standings"].values()) == ["agrees", "differs", "inherits"]


@pytest.mark.parametrize(
    ("torch", "port", "why"),
    [
        ("AdamW(p, 1e-6, weight_decay=1e-3)", "optim.AdamW(p, 1e-6, weight_decay=0.0)", "weight_decay is 0"),
        ("AdamW(p, 1e-3)", "optim.AdamW(p, 1e-3, eps=2e-8)", "eps is 2e-8"),
        ("AdamW(p, 5e-5)", "optim.AdamW(p, 5e-5)", None),
        ("SGD(p, 0.01, momentum=0.9)", "nn.Momentum(p, [0.01] * 9, 0.9)", None),
    ],
)
def test_an_optimizer_is_judged_by_its_update(cli, torch, port, why):
    ends = {
        "net_ends": f"make_optimizer = lambda p: torch.optim.{torch}",
        "port_ends": f"make_optimizer = lambda p: {port}",
    }
    done, target = compare(cli, "y", "y", **ends)
    assert done.returncode == bool(why), done.stdout
    assert all(why in culprit["why"] and culprit["shown_by_script"] for culprit in target["culprits"])


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_a_port_in_mixed_precision_is_held_to_that_precision(cli, level):
    wrapping = f"make_model = lambda: ms.amp.auto_mixed_precision(Net(), {level!r})\n"
    done, target = compare(cli, "y * 2", "y * 2", port_ends=wrapping)
    assert done.returncode == 0 and 1e-3 < target["resolutions"]["forward"] < 0.05


def test_dropout_gets_the_same_masks_when_it_is_compiled(cli):
    done, target = compare(
        cli,
        "self.drop(y) + F.dropout(x, 0.5, self.training)",
        "self.drop(y) + ops.dropout(x, 0.5, self.training)",
        "--modes",
        "graph",
    )
    assert done.returncode == 0, done.stdout
    assert target["mode"] == "graph" and set(target["standings"].values()) == {"agrees"}


def test_dropout_of_a_transposed_tensor_is_no_fault(cli):
    done, _ = compare(cli, "self.drop(y.T)", "self.drop(y).T")
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("net", ["y * (torch.rand(6, 1) > 0.5) if self.training else y", "self.drop(y)"])
def test_what_stays_random_is_not_called_agreeing(cli, net):
    done, target = compare(cli, net, "y * (ops.rand(6, 1) > 0.5) if self.training else y")
    assert (done.returncode, set(target["standings"].values())) == (3, {"not compared"})
    assert "is random in train mode" in done.stdout


def test_a_recomputed_block_that_draws_its_mask_anew_has_a_wrong_gradient(cli):
    recomputing = "def make_model():\n    net = Net()\n    net.drop.recompute()\n    return net\n"
    _, target = compare(cli, "self.drop(y)", "self.drop(y)", port_ends=recomputing)
    assert [(culprit["module"], culprit["phase"]) for culprit in target["culprits"]] == [("drop", "backward")]


@pytest.mark.parametrize(
    ("wrong", "status", "told"),
    [
        ("not SCRIPT", 1, "does not show this difference"),
        ("FIRST", 0, "Differed once"),
    ],
)
def test_a_fault_that_its_script_does_not_show_is_examined_afresh(cli, wrong, status, told):
    """The model is loaded once to pair its weights, and then for the examination."""
    state = (
        "import pathlib, sys\n"
        "SCRIPT = sys.modules['__main__'].__file__.endswith('repro.py')\n"
        "with pathlib.Path(__file__).with_name('loads').open('a') as loads:\n"
        "    FIRST = loads.write('x') and loads.tell() == 2\n"
    )
    done, _ = compare(cli, "y", f"y * (2 if {wrong} else 1)", port_ends=state)
    assert done.returncode == status and told in done.stdout, done.stdout


def test_a_guilty_loss_may_take_a_dataclass(cli):
    output = "import dataclasses\n@dataclasses.dataclass\nclass Output:\n    y: object\nloss = lambda output: output.y.{}()\n"
    _, target = compare(
        cli, "Output(y)", "Output(y)", net_ends=output.format("mean"), port_ends=output.format("sum")
    )
    assert [(culprit["module"], culprit["shown_by_script"]) for culprit in target["culprits"]] == [
        ("loss", True)
    ]


@pytest.mark.parametrize(
    ("net", "port", "layer", "ported"),
    [
        (
            "y * 0.5",
            "y + 0.5",
            "fc = nn.Sequential(net.fc)",
            "fc = nn.SequentialCell(net.fc); net.fc.recompute()",
        ),
        (
            "self.drop(y * 30)",
            "self.drop(y * 30.3)",
            "drop = nn.LayerNorm(8)",
            "drop = nn.LayerNorm([8], epsilon=1e-5)",
        ),
    ],
    ids=["after a recomputed block", "before a normalisation"],
)
def test_a_parents_slip_leaves_its_child_innocent(cli, net, port, layer, ported):
    making = "def make_model():\n    net = Net()\n    net.{}\n    return net\n"
    _, target = compare(cli, net, port, net_ends=making.format(layer), port_ends=making.format(ported))
    assert [culprit["module"] for culprit in target["culprits"]] == [""]
