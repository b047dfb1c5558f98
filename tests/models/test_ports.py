"""`difftest model` on hand ports to MindSpore."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import difftest
from conftest import error_of

pytestmark = pytest.mark.slow

HERE, EXAMPLES = Path(__file__).parent, Path(__file__).parents[2] / "examples"
# For each guilty module in the order in which they run: the right text, the slip, and a part of the reason.
SLIPS = {
    "conv": ('pad_mode="valid", ', "", "padding is 'same', PyTorch's is 0"),
    "batch": (
        "momentum=0.9",
        "momentum=0.1",
        "momentum is 0.9, PyTorch's is 0.1 (MindSpore's argument is 1 minus",
    ),
    "leaky": ("LeakyReLU(0.01)", "LeakyReLU()", "negative_slope is 0.2, PyTorch's is 0.01"),
    "pool": (", stride=2", "", "stride is 1, PyTorch's is 2"),
    "norm": (", epsilon=1e-5", "", "eps is 1e-7, PyTorch's is 1e-5"),
    "mlp.1": ("GELU(False)", "GELU()", "approximate is 'tanh', PyTorch's is 'none'"),
    "mlp.2": ("Dropout(p=0.1)", "Dropout(0.1)", "p is 0.9, PyTorch's is 0.1"),
    "loss": ('reduction="mean"', "", "reduction is 'none', PyTorch's is 'mean'"),
    "optimizer": (
        "optim.AdamW(parameters, lr=",
        "nn.AdamWeightDecay(parameters, learning_rate=",
        "eps is 1e-6",
    ),
}
ON_MS = ("--port", "ms=port.py", "--backends", "ms,torch", "--no-self-check", "--out", "run")


def write_port(folder, *changes):
    text = (HERE / "zoo_ms.py").read_text()
    for right, wrong, *_ in changes:
        assert right in text
        text = text.replace(right, wrong)
    (folder / "port.py").write_text(text)


@pytest.fixture(scope="module")
def slipped(shared_cli):
    write_port(shared_cli.folder, *SLIPS.values())
    return shared_cli("model", HERE / "zoo.py", *ON_MS, "--steps", 2)


@pytest.fixture
def culprits(shared_cli, slipped):
    [target] = shared_cli.json("run/model.json")["backends"]["ms"]["targets"]
    return {each["module"]: each for each in target["culprits"]}


def test_each_slip_is_pinned_on_its_own_module(shared_cli, slipped):
    answer = shared_cli.json("run/model.json")["backends"]["ms"]
    assert (slipped.returncode, answer["guilty"], answer["first"]) == (1, list(SLIPS), "conv")


@pytest.mark.parametrize("module", SLIPS)
def test_the_setting_that_differs_is_named(culprits, module):
    assert SLIPS[module][2] in culprits[module]["why"]


def test_the_terminal_opens_with_the_answer(slipped):
    assert slipped.stdout.splitlines()[:2] == [
        "ms (cpu, eager): forward differs, backward inherits the fault, training differs",
        "  First guilty module: conv (Conv2d), at port.py:12: self.conv = nn.Conv2d(2, 4, 3, has_bias=True)",
    ]


def test_guilty_modules_are_findings_and_causes_like_any_other(shared_cli, slipped):
    assert len(shared_cli.json("run/causes.json")) == len(SLIPS)
    assert (
        "norm (LayerNorm) on ms gives wrong values: eps is 1e-7" in shared_cli("show", "--run", "run").stdout
    )
    assert shared_cli("report", "run", "--junit", "junit.xml").returncode == 0
    assert "difftest model" in shared_cli("run", "--resume", "--out", "run").stderr


@pytest.mark.parametrize("module", ["batch", "norm", "mlp.2", "optimizer"])
def test_a_script_fails_until_the_port_is_mended(shared_cli, culprits, module, tmp_path):
    script = shared_cli.folder / "run" / culprits[module]["script"]
    write_port(tmp_path)
    (tmp_path / "arrays.npz").write_bytes(script.with_name("arrays.npz").read_bytes())
    (tmp_path / "repro.py").write_text(script.read_text().replace(str(shared_cli.folder), str(tmp_path)))
    running = [
        subprocess.Popen([sys.executable, each], stderr=subprocess.PIPE, text=True)
        for each in (script, tmp_path / "repro.py")
    ]
    errors = [each.communicate(timeout=300)[1] for each in running]
    assert error_of(errors[0]).startswith("AssertionError"), errors[0]
    assert running[1].returncode == 0, errors[1]


def test_weights_without_a_partner_are_refused_by_name(cli):
    write_port(
        cli.folder,
        ('"valid", has_bias=True', '"valid"'),
        ("nn.Dense(8, 3)", "nn.Dense(8, 4)"),
        ("self.norm = ", "self.instance = nn.InstanceNorm1d(4)\n        self.layer_norm = "),
    )
    done = cli("model", HERE / "zoo.py", *ON_MS)
    assert done.returncode == 2 and not (cli.folder / "run").exists()
    for told in (
        "conv.bias [4] has no partner in the Conv2d there",
        "mlp.3.weight has shape [3, 8], and its partner has [4, 8]",
        "norm.weight [9] has no partner; is it layer_norm.gamma?",
        "instance.gamma [4] is a weight that PyTorch's model does not have",
    ):
        assert told in done.stderr


def test_a_port_that_divides_its_work_otherwise_agrees_and_a_slip_between_layers_is_the_parents(tmp_path):
    # The activation is fused into the convolution's module, and the paths differ.
    fused = "class Scaled(nn.Conv1d):\n    def construct(self, x):\n        return super().construct(x) * 30\n\n\nclass Zoo"
    changes = [("class Zoo", fused), ("nn.Conv1d(4", "Scaled(4"), (" * scale", ""), ("self.mlp", "self.head")]
    options = {
        "port": {"ms": tmp_path / "port.py"},
        "map": {"mlp": "head"},
        "backends": "ms,torch",
        "steps": 1,
    }
    write_port(tmp_path, *changes)
    assert difftest.assert_model_agrees(HERE / "zoo.py", **options).model["backends"]["ms"]["first"] is None

    write_port(tmp_path, changes[-1], ("self.pool(self.leaky(", "self.pool(0.01 + self.leaky("))
    with pytest.raises(
        AssertionError, match=r"First guilty module: \(model\) \(Zoo\), at .*port.py:21"
    ) as failure:
        difftest.assert_model_agrees(HERE / "zoo.py", **options)
    assert "1 guilty module" in str(failure.value) and "what it passes to pool" in str(failure.value)


@pytest.mark.parametrize(("name", "modes"), [("convnet", "eager,graph"), ("transformer", "eager")])
def test_the_examples_agree(cli, name, modes):
    port = f"ms={EXAMPLES / name}_ms.py"
    done = cli(
        "model", EXAMPLES / f"{name}.py", "--port", port, "--modes", modes, "--no-self-check", "--out", "run"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads((cli.folder / "run" / "model.json").read_text())
    for backend in ("ms", "mindtorch"):
        eager, *compiled = report["backends"][backend]["targets"]
        assert all(set(each["standings"].values()) == {"agrees"} for each in (eager, *compiled))
        assert [each["captured"] for each in compiled] == ["captured whole"] * modes.count(",")
        assert (
            eager["losses"] == pytest.approx(report["losses"], rel=1e-3)
            and report["losses"][3] < report["losses"][0]
        )
    assert sorted(path.name for path in cli.folder.iterdir()) == ["run"]


ENDLESS_PORT = """
import pathlib, time
import mindspore

class make_model(mindspore.nn.Cell):
    def construct(self, x):
        pathlib.Path(__file__).with_name("started").touch()
        time.sleep(600)
"""


def test_a_comparison_that_is_interrupted_says_so_and_offers_no_resuming(cli):
    net = "import torch\nmake_model = torch.nn.ReLU\nmake_inputs = lambda: (torch.randn(4),)\n"
    cli.write({"net.py": net, "port.py": ENDLESS_PORT})
    done = cli.stopped(signal.SIGINT, "started", "model", "net.py", *ON_MS)
    assert done.returncode == 130, done.stdout + done.stderr
    assert "Interrupted, with 0 causes so far" in done.stdout and "--resume" not in done.stdout
