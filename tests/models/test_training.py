"""Real batches, schedulers, clipping and loss curves, on the example that has them all."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
NET, PORT = ((EXAMPLES / name).read_text() for name in ("training.py", "training_ms.py"))
COSINE = "optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=200)"
STEPPED = NET.replace("CosineAnnealingLR(optimizer, T_max=200)", "StepLR(optimizer, 2, 0.5)")
# The third batch is the short one.
ON_THE_THIRD_BATCH = (
    "self.hidden(x.reshape(x.shape[0], -1))",
    "self.hidden(x.reshape(x.shape[0], -1) * (x.shape[0] / 16))",
)
INSIDE_THE_OPTIMIZER = """
del make_scheduler, clip_gradients
class Clipping(nn.Momentum):
    def construct(self, gradients):
        return super().construct(ops.clip_by_global_norm(gradients, 1.0))
def make_optimizer(parameters):
    return Clipping(parameters, {rates}, 0.9)
"""


def edited(text, *pairs):
    for right, wrong in pairs:
        assert text.count(right) == 1
        text = text.replace(right, wrong)
    return text


def compare(cli, port, *flags, net=NET):
    cli.write({"net.py": net, "port.py": port})
    done = cli("model", "net.py", "--port", "ms=port.py", "--backends", "ms,torch", "--out", "run", *flags)
    assert done.returncode in (0, 1) and "Traceback" not in done.stderr, done.stdout + done.stderr
    [target] = cli.json("run/model.json")["backends"]["ms"]["targets"]
    assert all(culprit["shown_by_script"] for culprit in target["culprits"])
    return done, {culprit["module"]: culprit for culprit in target["culprits"]}


def test_the_right_port_agrees_and_so_does_its_loss_curve(cli):
    done, _ = compare(cli, PORT, "--steps", 12)
    assert done.returncode == 0, done.stdout
    assert "The loss curve agrees. Over 12 steps" in done.stdout and "within the 0.5% and 1%" in done.stdout
    report = cli.json("run/model.json")
    assert report["batches"] == 3 and report["losses"][-1] < report["losses"][0]


@pytest.fixture(scope="module")
def slips(shared_cli):
    late = "optim.lr_scheduler.LambdaLR(optimizer, lambda step: (1 + math.cos(math.pi * max(step - 1, 0) / 200)) / 2)"
    port = edited(PORT, ON_THE_THIRD_BATCH, (COSINE, late)) + "import math\ndel clip_gradients\n"
    return compare(shared_cli, port, "--export", "net.ckpt")


def test_three_slips_are_three_faults(slips, shared_cli):
    done, culprits = slips
    assert culprits.keys() == {"", "scheduler", "clipping"}
    assert culprits[""]["message"].startswith("at step 3, on batch 3, what it passes to hidden is")
    assert culprits["scheduler"]["message"] == "at step 2, the learning rate is 0.01, not 0.009999383"
    assert "one step late" in culprits["scheduler"]["why"]
    assert "defines no function clip_gradients" in culprits["clipping"]["why"]
    assert "net.ckpt was not written: the port differs" in done.stdout
    assert not (shared_cli.folder / "net.ckpt").exists()


def test_their_scripts_pass_once_the_port_is_mended(slips, shared_cli):
    shared_cli.write({"port.py": PORT})
    scripts = [f"run/{culprit['script']}" for culprit in slips[1].values()]
    each = "import runpy, sys\nfor script in sys.argv[1:]: runpy.run_path(script, run_name='__main__')"
    done = subprocess.run(
        [sys.executable, "-c", each, *scripts], cwd=shared_cli.folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_without_training_each_batch_still_gets_its_forward_pass(cli):
    port = edited(PORT, ON_THE_THIRD_BATCH) + "del loss, make_optimizer, make_scheduler\n"
    done, culprits = compare(cli, port, "--forward-only")
    assert [culprit["message"][:12] for culprit in culprits.values()] == ["on batch 3, "]
    assert "forward differs, backward not compared, training not compared" in done.stdout


@pytest.mark.parametrize(
    ("rates", "guilty"), [([0.01, 0.01, 0.005, 0.005], []), ([0.01, 0.01, 0.01, 0.005], ["scheduler"])]
)
def test_a_port_may_schedule_and_clip_inside_its_optimizer(cli, rates, guilty):
    net = edited(STEPPED, ("AdamW(parameters, lr=0.01)", "SGD(parameters, 0.01, 0.9)"))
    _, culprits = compare(cli, PORT + INSIDE_THE_OPTIMIZER.format(rates=rates), net=net)
    assert list(culprits) == guilty
    assert all(
        "is 0.01, not 0.005" in own["message"] and "one step late" in own["why"] for own in culprits.values()
    )


def test_a_missing_clip_is_not_taken_for_a_wrong_rate(cli):
    net = edited(STEPPED, ("AdamW(parameters, lr=0.01)", "SGD(parameters, 0.01, 0.9)"))
    inside = edited(INSIDE_THE_OPTIMIZER, ("return Clipping", "return nn.Momentum"))
    _, culprits = compare(cli, PORT + inside.format(rates=[0.01, 0.01, 0.005]), net=net)
    assert list(culprits) == ["clipping"]


@pytest.mark.parametrize(("slip", "guilty"), [("", []), (", label_smoothing=1e-4", ["loss"])])
def test_a_confident_classifier_is_held_to_the_rounding_of_its_softmax(cli, slip, guilty):
    net = edited(NET, ("cross_entropy(output,", "cross_entropy(output + 9 * F.one_hot(labels, 5),"))
    sure = "cross_entropy(output + 9 * ops.one_hot(labels, 5).float(),"
    port = edited(PORT, ("cross_entropy(output,", sure), ("(ms.int32))", f"(ms.int32){slip})"))
    assert list(compare(cli, port, "--steps", 0, net=net)[1]) == guilty


def test_a_wrong_limit_and_a_wrong_rate_are_blamed_on_their_own_functions(cli):
    port = edited(PORT, ("(gradients, 1.0)", "(gradients, 5.0)"), ("lr=0.01", "lr=0.02"))
    _, culprits = compare(cli, port, "--steps", 1)
    assert culprits.keys() == {"clipping", "optimizer"}
    assert culprits["clipping"]["why"].endswith("and PyTorch's with 1")
    assert "lr is 0.02" in culprits["optimizer"]["why"]


def test_what_only_a_run_of_its_own_shows_is_found_by_the_loss_curve(cli):
    # The update is right, and then its weights are halved whenever the next step starts from them.
    port = PORT + (
        "class Forgetting(optim.AdamW):\n"
        "    def __call__(self, gradients):\n"
        "        weight = self.parameters[-1]\n"
        "        if (weight.asnumpy() == getattr(self, 'last', None)).all():\n"
        "            ops.assign(weight, weight / 2)\n"
        "        super().__call__(gradients)\n"
        "        self.last = weight.asnumpy().copy()\n"
        "make_optimizer = lambda parameters: Forgetting(parameters, lr=0.01)\n"
    )
    done, culprits = compare(cli, port)
    assert list(culprits) == [""]
    assert culprits[""]["message"].startswith("when it trains by itself, after 2 steps the loss is")
    assert "The loss curve differs by more than PyTorch's rounding explains" in done.stdout


def test_training_is_not_compared_where_pytorchs_disturbed_run_gives_no_bound(cli):
    # The two products are equal unless their rounding is disturbed. The third batch is the short one.
    refusing = (
        "        assert len(images) == 16 or torch.equal(images * 1.1, images * 1.1)\n"
        "        return self.head("
    )
    net = edited(NET, ("        return self.head(", refusing))
    cli.write({"net.py": net, "port.py": PORT})
    done = cli(
        "model", "net.py", "--port", "ms=port.py", "--backends", "ms,torch", "--steps", "3", "--out", "run"
    )
    [target] = cli.json("run/model.json")["backends"]["ms"]["targets"]
    assert (done.returncode, target["standings"]["training"]) == (3, "not compared"), done.stdout
    assert "cannot be judged to its end" in target["gaps"]["training"]
