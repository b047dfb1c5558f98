"""Greedy decoding is compared by the logits of each step, and a near tie is no fault."""

import numpy as np
import pytest

from difftest._models.worker.decoding import decoded

GENERATE = """\
def generate(model, inputs):
    tokens, steps = inputs[0], []
    for step in range(4):
        steps.append(model(tokens{cut})[:, -1]{change})
        tokens = cat([tokens, steps[-1].argmax(-1)[:, None].to(tokens.dtype)], 1)
    return {result}
"""
NET = """\
import torch
from torch import cat, nn
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(9, 8), nn.Linear(8, 9)
    def forward(self, tokens):
        return self.head(self.embed(tokens).cumsum(1))
make_model = lambda: Net().eval()
make_inputs = lambda: (torch.tensor([[1, 2, 3], [6, 5, 4]]),)
"""
PORT = """\
import mindspore as ms
from mindspore import nn, ops
from mindspore.ops import cat
class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(9, 8), nn.Dense(8, 9)
    def construct(self, tokens):
        return self.head(ops.cumsum(self.embed(tokens), 1))
make_model = Net
"""


def compare(cli, net=None, port=None, result="tokens", port_text=PORT):
    plain = {"cut": "", "change": "", "result": result}
    files = {"net.py": NET + GENERATE.format(**plain | (net or {}))}
    cli.write(files | {"port.py": port_text + GENERATE.format(**plain | (port or {}))})
    done = cli(
        "model", "net.py", "--port", "ms=port.py", "--backends", "ms,torch", "--steps", 0, "--out", "run"
    )
    assert done.returncode != 2 and "Traceback" not in done.stderr, done.stderr
    return done, cli.json("run/model.json")["backends"]["ms"]["targets"][0]


def test_a_right_port_generates_alike(cli):
    done, target = compare(cli)
    assert done.returncode == 0 and "generation agrees to " in done.stdout, done.stdout
    assert target["resolutions"]["generation"] < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("result", ["tokens", "{'sequences': tokens, 'logits': steps}"])
def test_the_first_wrong_step_is_named(cli, result):
    done, target = compare(cli, port={"cut": "[:, -4:]"}, result=result)
    [culprit] = target["culprits"]
    assert (done.returncode, culprit["module"], culprit["shown_by_script"]) == (1, "generate", True)
    assert culprit["message"].startswith("at step 3, a logit of row 0")
    assert list(target["standings"].values()) == ["agrees", "agrees", "not compared", "differs"]


@pytest.mark.slow
def test_a_near_tie_that_goes_the_other_way_is_no_fault(cli):
    tied = " * (step > 0) + (step == 0) * {}([[1, 1{}, 0, 0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0, 0, 1, 0.0]])"
    net, port = tied.format("torch.tensor", " - 2e-7"), tied.format("ms.tensor", " + 2e-7")
    done, _ = compare(cli, {"change": net}, {"change": port}, "{'sequences': tokens, 'logits': steps}")
    assert done.returncode == 0 and "generation agrees" in done.stdout, done.stdout


@pytest.mark.slow
def test_wrong_tokens_after_right_logits_are_a_fault(cli):
    done, target = compare(cli, port={"result": "tokens[:, 1:]"})
    assert done.returncode == 1 and "the list of tokens has shape [2, 6]" in target["culprits"][0]["message"]


@pytest.mark.slow
def test_generation_inherits_a_fault_of_the_forward_pass(cli):
    _, target = compare(cli, port_text=PORT.replace("(tokens), 1))", "(tokens), 1)) * 1.1"))
    assert target["standings"]["generation"] == "inherits"
    assert [culprit["module"] for culprit in target["culprits"]] == [""]


@pytest.mark.slow
def test_sampling_is_not_called_agreeing(cli):
    done, target = compare(cli, {"change": " + torch.randn(9) * 9"})
    assert (done.returncode, target["standings"]["generation"]) == (3, "not compared")
    assert "draws random numbers" in done.stdout


STEPS = np.arange(24.0).reshape(3, 2, 4)  # by step, row and token
TOKENS = np.array([[1, 2], [3, 0]])


@pytest.mark.parametrize(
    ("result", "outputs", "has_tokens"),
    [
        (list(STEPS), [], False),
        (STEPS, [], False),
        (STEPS.swapaxes(0, 1), [], False),
        ((TOKENS, tuple(STEPS)), [], True),
        ({"sequences": TOKENS, "scores": None, "logits": list(STEPS), "cache": [STEPS]}, [], True),
        (TOKENS, [{"logits": np.stack([step * 0, step], 1), "cache": STEPS} for step in STEPS], True),
        (TOKENS.tolist(), [(step, STEPS) for step in STEPS], True),
    ],
)
def test_the_steps_are_found_however_they_are_returned(result, outputs, has_tokens):
    sources = decoded(
        result, outputs, 2, lambda value: value.dtype.name if isinstance(value, np.ndarray) else ""
    )
    scope = {"np": np, "to_numpy": np.asarray, "result": result, "outputs": outputs}
    found = {name: eval(source, scope).tolist() for name, source in sources.items()}
    expected = {
        f"logits {step + 1} {row}": STEPS[step, row].tolist() for step in range(3) for row in range(2)
    }
    assert found == expected | ({"tokens": TOKENS.tolist()} if has_tokens else {})
