"""Unchanged PyTorch files on MindNLP, which needs an environment of 3 GB."""

import subprocess

import pytest
from packaging.requirements import Requirement

from difftest._workers import packages
from difftest._workers.backends import find

pytestmark = pytest.mark.environments
FLAGS = ("--backends", "mindnlp,torch", "--steps", 1, "--out", "run")
TRANSFORMER = """\
import torch
from transformers import {name}Config, {name}{head}
def make_model(): return {name}{head}({name}Config(vocab_size=64, {config}))
def make_inputs():
    ids = torch.tensor([[5, 9, 14, 3, 27, 41, 8], {row}])
    return dict(input_ids=ids, attention_mask=(ids != 0).long(), labels=ids.masked_fill(ids == 0, -100))
"""
LOSS = "def loss(output): return output.loss\n"
ADAMW = "def make_optimizer(parameters): return torch.optim.AdamW(parameters, lr=5e-5)\n"
PADDED_LEFT, PADDED_RIGHT = [0, 0, 0, 17, 33, 6, 52], [17, 33, 6, 52, 0, 0, 0]
LAYER = "hidden_size=32, intermediate_size=48, num_hidden_layers=1, num_attention_heads=4"
T5 = "d_model=32, d_kv=8, d_ff=48, num_layers=1, num_heads=4, decoder_start_token_id=0"
NET = """\
import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = torch.nn.Linear(4, 4)
    def forward(self, x):
        F, x = torch.nn.functional, self.first(x)
        return {}
def make_model(): return Net()
def make_inputs(): return (torch.randn(2, 6, 3, 4),)
"""
FAULTS = """\
import mindspore as ms, mindtorch as torch
F, x = torch.nn.functional, torch.ones(1, 1, 2, 2)
print(ms.grad(lambda w: F.embedding(torch.tensor([0]), w, 0).sum())(x[0, 0]).asnumpy()[0, 0])
print(F.scaled_dot_product_attention(x, x, x, torch.zeros(2, 2).bool()).asnumpy().max())
print(ms.grad(lambda x: x.to("cpu").sum())(x).asnumpy().max())
weight = torch.nn.Parameter(torch.ones(2))
weight.grad = torch.ones(2)
torch.optim.AdamW([weight]).step()
"""


def decoder(name, row, config=""):
    config = f"{LAYER}, num_key_value_heads=2, {config}"
    return TRANSFORMER.format(name=name, head="ForCausalLM", config=config, row=row)


# Each file, and its guilty modules with the first phase of each. All are in train mode, where BERT and T5 have dropout.
MODELS = {
    "llama": (
        decoder("Llama", PADDED_LEFT, "pad_token_id=0") + LOSS + ADAMW,
        [
            ("model.embed_tokens", "backward"),
            ("model.layers.0.self_attn", "forward"),
            ("optimizer", "training"),
        ],
    ),
    "qwen2": (decoder("Qwen2", PADDED_RIGHT, "tie_word_embeddings=True"), []),
    "mixtral": (
        decoder("Mixtral", PADDED_RIGHT, "num_local_experts=4, output_router_logits=True") + LOSS,
        [("", "backward")],
    ),
    "bert": (TRANSFORMER.format(name="Bert", head="ForMaskedLM", config=LAYER, row=PADDED_RIGHT) + LOSS, []),
    "t5": (
        TRANSFORMER.format(name="T5", head="ForConditionalGeneration", config=T5, row=PADDED_RIGHT) + LOSS,
        [],
    ),
}


def check(cli, source, guilty, *more):
    cli.write({"net.py": source})
    done = cli("model", "net.py", *FLAGS, *more)
    assert done.returncode == bool(guilty), done.stdout + done.stderr
    [target] = cli.json("run/model.json")["backends"]["mindnlp"]["targets"]
    first_phases = {}
    for culprit in target["culprits"]:
        first_phases.setdefault(culprit["module"], culprit["phase"])
    assert list(first_phases.items()) == guilty
    if not guilty:
        assert set(target["standings"].values()) == {"agrees"}
    assert "not shown by its script" not in done.stdout
    return done.stdout


@pytest.mark.parametrize("name", MODELS)
def test_a_model_of_transformers_with_a_padded_batch_gets_its_verdict(cli, name):
    source, guilty = MODELS[name]
    shown = check(cli, source, guilty, "--with", "transformers==4.57.1")
    assert (f"library transformers/models/{name}/modeling_{name}.py:" in shown) == bool(guilty)


def test_the_faults_of_those_models_are_there_without_difftest():
    """PyTorch prints 0, 0 and 1, and takes the step."""
    command = [find("mindnlp").provide(install=True), "-I", "-c", FAULTS]
    done = subprocess.run(command, capture_output=True, text=True)
    assert list(map(float, done.stdout.split())) == [1, 1, 0]
    assert "No implementation for function: addcdiv" in done.stderr


@pytest.mark.parametrize(
    ("dropout", "told"),
    [
        ("F.dropout2d(F.dropout(x, 0.3, self.training), 0.5, self.training)", ""),
        ("F.scaled_dot_product_attention(x, x, x, dropout_p=0.3 * self.training)", ""),
        ("F.dropout2d(x, 0.5) if self.training else x", "it applies no dropout"),
        ("F.dropout2d(x[0], 0.5, self.training)", "must be equal to 4"),
        ("F.dropout1d(x[0], 0.5, self.training)", "has no attribute 'dropout1d'"),
        ("torch.dropout(x, 0.5, self.training)", "has no attribute 'dropout'"),
    ],
)
def test_shared_masks_hide_no_fault_of_mindnlps_dropout(cli, dropout, told):
    assert told in check(cli, NET.format(dropout), [("", "forward")] if told else [])


def test_a_loss_is_not_blamed_for_a_model_that_raises(cli):
    source = NET.format("Output(x, F.dropout1d(x[0], 0.5, self.training).sum())")
    output = "import dataclasses\nOutput = dataclasses.make_dataclass('Output', ['logits', 'loss'])\n"
    check(cli, source + output + LOSS, [("", "forward")])


def test_the_environment_has_all_that_mindnlp_requires():
    found = packages.inspect(find("mindnlp").provide(install=True))
    required = [line for line in found.requires["mindnlp"] if not Requirement(line).marker]
    assert required
    assert [line for line in required if not found.has(line)] == []
