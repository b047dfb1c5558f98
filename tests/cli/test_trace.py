import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from difftest._data.arrays import DType
from difftest._data.callfile import read_calls
from difftest._data.op_names import op_names

EXAMPLES = Path(__file__).parents[2] / "examples"

SCRIPT = """\
import os, sys
assert "torch" not in sys.modules and __name__ == "__main__"
import torch
import neighbour
from torch import nn
from torch.nn import functional as F

print(sys.argv[1:], os.getcwd())
x = torch.tensor([1.0, 2.0])
x.mul_(10)
x += 1
x **= 1
x.add(2)
2 - x
for turn in range(5):
    torch.tanh(x + turn)
rows = torch.arange(100.0)
for index in range(100):
    rows[index]
torch.neg(torch.arange(200.0).to("cpu", torch.bfloat16))
torch.exp(torch.ones(2**20))
torch.sin(torch.ones(2, 3).T)
torch.cos(torch.eye(2).to_sparse().to_dense())
torch._foreach_add([x], 1)
state, weights = [torch.ones(2, 1, 1)] * 2, [torch.ones(4, 1)] * 4
torch.lstm(torch.ones(1, 1, 1), state, weights, False, 2, 0.5, True, False, False)
try:
    torch.dot(x, rows)
except RuntimeError:
    pass
model = nn.Sequential(nn.Linear(2, 4), nn.Sequential(nn.ReLU(inplace=True)))
neighbour.apply(model, x)
nn.init.uniform_(torch.empty(3))
heads = torch.ones(1, 3, 4)
nn.MultiheadAttention(4, 2, dropout=0.5)(heads, heads, heads, need_weights=False)
if not os.fork():
    torch.cosh(x)
    sys.exit()
os.wait()
os.chdir("/")
torch.sigmoid(x)
raise ValueError("midway")
"""


def line_of(text):
    return f"train.py:{SCRIPT[: SCRIPT.index(text)].count(chr(10)) + 1}"


@pytest.fixture(scope="module")
def traced(shared_cli):
    folder = shared_cli.folder
    (folder / "train.py").write_text(SCRIPT)
    (folder / "neighbour.py").write_text("def apply(model, x):\n    return model(x)\n")
    options = ["--lr", "1", "--out", "out/calls.jsonl", "--max-size", "1", "--", "--out", "a b"]
    done = shared_cli("trace", "train.py", *options)
    assert (folder / "out/calls.jsonl").exists(), done.stderr
    calls = list(read_calls(folder / "out/calls.jsonl"))
    return SimpleNamespace(
        folder=folder,
        done=done,
        calls=calls,
        tally=json.loads((folder / "out/calls.trace.json").read_text()),
        of=lambda op: [call for call in calls if call.op == op],
        at=lambda text: [call for call in calls if call.meta["source"] == line_of(text)],
    )


def test_the_script_gets_its_own_arguments_and_folder(traced):
    assert traced.done.stdout.splitlines()[0] == f"['--lr', '1', '--out', 'a b'] {traced.folder}"


def test_a_script_that_fails_keeps_its_calls_and_its_traceback(traced):
    assert traced.done.returncode == 3
    assert traced.calls[-1].op == "sigmoid"
    assert "ValueError: midway" in traced.done.stderr
    assert "runpy" not in traced.done.stderr


def test_arguments_are_copied_before_the_call(traced):
    assert traced.of("Tensor.mul_")[0].args[0].values.tolist() == [1, 2]


def test_uninitialised_memory_is_not_recorded(traced):
    assert {value for call in traced.of("Tensor.uniform_") for value in call.args[0].values.flat} == {7}


def test_a_layers_own_initialisation_is_left_out_and_the_scripts_names_the_librarys_line(traced):
    [uniform] = traced.of("Tensor.uniform_")
    assert uniform.meta["phase"] == "set-up"
    assert uniform.meta["library"].startswith("torch/nn/init.py:")


def test_operators_are_told_from_methods(traced):
    ops = [call.op for text in ("x += 1", "x **= 1", "x.add(2)", "2 - x") for call in traced.at(text)]
    assert ops == ["Tensor.__iadd__", "Tensor.__ipow__", "Tensor.add", "Tensor.__rsub__"]


def test_a_few_calls_stand_for_the_rest(traced):
    assert [call.meta["count"] for call in traced.of("tanh")] == [3, 2]
    indexing = traced.at("rows[index]")
    assert (len(indexing), sum(call.meta["count"] for call in indexing)) == (16, 100)
    assert traced.tally["recorded"] == sum(call.meta["count"] for call in traced.calls)


def test_large_tensors_lie_beside_the_file_within_the_limit(traced):
    [large] = traced.of("neg")[0].args
    assert large.dtype == "bfloat16"
    np.testing.assert_array_equal(large.values, np.arange(200))
    assert 0 < (traced.folder / "out/calls.tensors").stat().st_size <= 2**20


def test_devices_are_dropped_and_dtypes_and_layouts_kept(traced):
    assert traced.of("Tensor.to")[0].args[1:] == (DType("bfloat16"),)
    assert traced.of("sin")[0].args[0].layout == "transposed"


@pytest.mark.parametrize(
    ("op", "reason"),
    [
        ("exp", "--max-size"),
        ("Tensor.to_dense", "sparse"),
        ("_foreach_add", "public tensor ops"),
        ("lstm", "random numbers"),
        ("dot", "raised RuntimeError"),
    ],
)
def test_what_is_not_recorded_is_listed(traced, op, reason):
    [entry] = [entry for entry in traced.tally["unrecorded"] if entry["op"] == op]
    assert reason in entry["reason"]
    assert entry["source"] == line_of(f"{op.removeprefix('Tensor.')}(")
    assert f"not recorded: {op} " in traced.done.stderr
    assert not traced.of(op)


def test_a_call_names_the_users_line_and_module(traced):
    [relu] = traced.of("nn.ReLU")
    assert relu.meta == {
        "source": "neighbour.py:2",
        "code": "return model(x)",
        "module": "Sequential.1.0",
        "count": 1,
        "phase": "forward",
    }
    assert relu.kwargs["options"] == {}


def test_only_what_learns_is_differentiated(traced):
    linear = traced.of("nn.Linear")[0]
    assert [each.differentiable for each in linear.arrays] == [False, True, True]


def test_attention_is_recorded_without_its_dropout(traced):
    [attention] = traced.of("nn.MultiheadAttention")
    assert (attention.kwargs["init"], attention.kwargs["options"]) == ((4, 2), {"dropout": 0.0})
    assert attention.args[3:] == (None, False)
    assert "dropout" in attention.meta["note"]


def test_a_fork_writes_nothing(traced):
    assert not traced.of("cosh")


def test_every_op_may_stand_in_a_call_file(traced):
    assert {call.op for call in traced.calls} <= op_names()


def test_a_killed_script_keeps_its_calls(cli, tmp_path):
    (tmp_path / "a.py").write_text("import os, torch\ntorch.ones(2).exp()\nos.kill(os.getpid(), 9)\n")
    done = cli("trace", "a.py")
    assert done.returncode == 3
    assert "SIGKILL" in done.stderr
    assert [call.op for call in read_calls(tmp_path / "calls.jsonl")] == ["ones", "Tensor.exp"]


def test_a_script_that_does_not_start_leaves_the_last_trace(cli, tmp_path):
    (tmp_path / "a.py").write_text("def (\n")
    earlier = json.dumps({"op": "ones", "args": [2], "meta": {"count": 1, "source": "a.py:1"}})
    (tmp_path / "calls.jsonl").write_text(earlier)
    done = cli("trace", "a.py")
    assert done.returncode == 3
    assert "SyntaxError" in done.stderr
    assert (tmp_path / "calls.jsonl").read_text() == earlier


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["b.py"], "no such script"),
        (["a.py", "--out", "a.py"], "names a call file"),
        (["a.py", "--python", "a.py"], "not an executable"),
    ],
)
def test_wrong_usage(cli, tmp_path, arguments, cause):
    (tmp_path / "a.py").write_text("print('ran')\n")
    done = cli("trace", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in " ".join(done.stderr.split())


@pytest.mark.slow
def test_the_examples_are_recorded_unchanged_and_checked(cli, tmp_path):
    # One script for both, since importing torch is most of the cost.
    (tmp_path / "both.py").write_text(
        "import hashlib, runpy, torch\n"
        "for name in ('transformer.py', 'convnet.py'):\n"
        f"    runpy.run_path({str(EXAMPLES)!r} + '/' + name, run_name='__main__')\n"
        "print(hashlib.sha256(torch.get_rng_state().numpy()).hexdigest())\n"
    )
    plain = subprocess.run([sys.executable, "both.py"], cwd=tmp_path, capture_output=True, text=True)
    done = cli("trace", "both.py", "--keep", "1")
    assert done.returncode == 0, done.stderr
    assert plain.stdout.count("loss") == 6
    assert done.stdout == plain.stdout

    assert json.loads((tmp_path / "calls.trace.json").read_text())["unrecorded"] == []

    options = ["--backends", "mindtorch,torch", "--modes", "eager", "--checks", "output", "--no-triage"]
    summary = cli("run", "calls.jsonl", *options, "--out", "run").stdout.partition("Will the model port?\n")[
        2
    ]
    verdicts = [line.partition(" (")[0] for line in summary.splitlines() if line.startswith("mindtorch")]
    assert verdicts == [
        f"mindtorch: {each}"
        for each in ("backward differs", "forward agrees", "update agrees", "set-up agrees")
    ]
    assert "leaves every .grad None" in summary and "optimizer.step(grads)" in summary and "%" not in summary
    assert {
        result["verdict"] for result in cli.rows() if result["op"] in ("nn.Dropout", "randn", "optim.AdamW")
    } == {"agree"}


def test_a_layer_is_replayed_on_the_backends_own(cli, tmp_path):
    (tmp_path / "a.py").write_text(
        "import torch\ntorch.manual_seed(0); x = torch.randn(4, 2, 8)\n"
        "torch.nn.MultiheadAttention(8, 2)(x, x, x, attn_mask=torch.ones(4, 4).triu(1).bool())\n"
        "with torch.no_grad():\n    torch.nn.Conv1d(2, 3, 3)(x)\n"
    )
    cli("trace", "a.py")
    done = cli("run", "calls.jsonl", "--modes", "eager", "--checks", "output", "--no-triage")
    summary = done.stdout.partition("Will the model port?\n")[2].splitlines()
    assert summary[0] == "mindtorch: forward differs (calls: 1 differing, 1 agreeing)"
    assert summary[1].startswith("  torch.nn.MultiheadAttention differs") and summary[2].startswith(
        "    a.py:3 in"
    )
    assert "ms: forward agrees (calls: 2 agreeing)" in summary


def test_a_full_temporary_folder_is_a_clear_error(cli):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))\n"
    cli.write({"a.py": f"import torch\ntorch.ones(2).exp()\n{limit}torch.ones(99).sin()\n"})
    done = cli("trace", "a.py")
    assert done.returncode == 3 and "no room for the trace" in done.stderr and "Traceback" not in done.stderr
    assert not (cli.folder / "calls.jsonl").exists()
