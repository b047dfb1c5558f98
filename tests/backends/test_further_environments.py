"""MindNLP, and older releases of MindSpore. Each needs an environment of 3 GB."""

import subprocess
import sys
from pathlib import Path

import pytest

from conftest import error_of, tensor
from difftest._workers.backends import find

pytestmark = pytest.mark.environments
MINDNLP = ("--backends", "mindnlp,torch", "--no-self-check", "--out", "run")
CLAMP = """\
import mindspore as ms, numpy as np
print(ms.ops.clamp(ms.Tensor(np.ones((2, 1, 3), "float32")), max=ms.Tensor(np.ones((4, 1), "float32"))).shape)
"""
MLP = """\
import torch
def make_model(): return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.{layer}, torch.nn.Linear(8, 2))
def make_inputs(): return (torch.randn(5, 4),)
"""


def python(backend, source):
    command = [find(backend).provide(install=True), "-I", "-c", source]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_release_that_broke_clamp_max_is_named_and_is_so_without_difftest(cli):
    call = {
        "op": "clamp_max",
        "args": [tensor([[[1, 2, 3]], [[4, 5, 6]]]), tensor([[1.5], [2.5], [3.5], [4.5]])],
    }
    flags = (
        "--releases",
        "2.7.0,2.8.0,2.9.0,2.10.0",
        "--modes",
        "eager",
        "--checks",
        "output",
        "--out",
        "out",
    )
    assert cli("bisect", cli.write_calls([call]), "--backend", "ms", *flags).returncode == 1
    [found] = cli.json("out/bisect.json")
    assert (found["history"], found["last_good"], found["first_bad"]) == ("regressed", "2.8.0", "2.9.0")
    assert "since 2.9.0" in (cli.folder / "out" / cli.json("out/causes.json")[0]["report"]).read_text()
    assert python("ms@2.8.0", CLAMP).stdout.strip() == "(2, 4, 3)"
    assert "cannot broadcast" in python("ms@2.9.0", CLAMP).stderr


def test_mindnlp_computes_in_mindspore_even_with_a_real_torch_in_reach(cli):
    assert "No module named 'torch'" in python("mindnlp", "import torch").stderr
    real = next(folder for folder in sys.path if Path(folder, "torch").is_dir())
    cli.write({"real/.keep": ""})
    (cli.folder / "real/torch").symlink_to(Path(real, "torch"))
    calls = cli.write_calls([{"op": op, "args": [tensor([1e-6, 0.5])]} for op in ("sin", "log1p")])
    assert cli.planted("run", calls, *MINDNLP, PYTHONPATH=str(cli.folder / "real")).returncode == 1
    assert {row["check"]: row["verdict"] for row in cli.rows() if row["op"] == "sin"} == dict.fromkeys(
        ("output", "grad"), "agree"
    )
    # MindSpore's own log names the primitive that ran, and the result has that kernel's fault, which PyTorch has not.
    finding = cli.finding(op="log1p", check="output")
    assert (finding["detail"]["primitives"], finding["blame"][:6]) == (["Log1p"], "kernel")
    assert "AssertionError" in python("mindnlp", (cli.folder / "run" / finding["repro"]).read_text()).stderr


def test_mindnlp_takes_layers_with_the_gradients_of_their_weights(cli):
    cli("run", "nn.Linear", "nn.BatchNorm1d", *MINDNLP, "--no-triage", "--dtypes", "float32")
    verdicts = {(row["op"], row["check"], row["verdict"]) for row in cli.rows()}
    assert {verdict[1:] for verdict in verdicts if verdict[0] == "nn.Linear"} == {
        ("output", "agree"),
        ("grad", "agree"),
    }
    assert ("nn.BatchNorm1d", "output", "differ") in verdicts


def test_a_layers_script_on_mindnlp_loads_its_weights_and_passes_once_they_are_used(cli):
    state = {"weight_ih_l0": tensor([[-0.9], [0.7], [0.4], [0.4]]), "weight_hh_l0": tensor([[0.5]] * 4)}
    layer = {"init": {"tuple": [1, 1]}, "options": {"dict": {"bias": False}}, "state": {"dict": state}}
    calls = cli.write_calls([{"op": "nn.LSTM", "args": [tensor([[[-2.0]]])], "kwargs": layer}])
    cli("run", calls, *MINDNLP, "--checks", "output")
    script = (cli.folder / "run" / cli.finding(kind="value")["repro"]).read_text()
    assert error_of(python("mindnlp", script).stderr).startswith("AssertionError")
    # MindNLP's LSTM goes on with its first weights when others are assigned, and not when they are copied in.
    assert python("mindnlp", script.replace("assign=True", "assign=False")).returncode == 0


@pytest.mark.parametrize(("layer", "guilty"), [("Tanh()", []), ("BatchNorm1d(8)", ["1"])])
def test_a_model_runs_unchanged_on_mindnlp(cli, layer, guilty):
    cli.write({"net.py": MLP.format(layer=layer)})
    done = cli("model", "net.py", "--backends", "mindnlp,torch", "--out", "run")
    assert done.returncode == len(guilty), done.stdout
    assert sorted({finding["op"] for finding in cli.json("run/findings.json")}) == guilty


def test_a_refusal_inside_mindnlp_is_a_difference_and_one_at_its_door_is_a_limitation(cli):
    given = [tensor([1.0, 2.0])]
    calls = [{"op": op, "args": given} for op in ("Tensor.abs_", "atan")]
    calls.append({"op": "sin", "args": given, "kwargs": {"out": given[0]}})
    cli("run", cli.write_calls(calls), *MINDNLP, "--checks", "output", "--no-triage")
    assert {row["op"]: row.get("lacks") or row["kind"] for row in cli.rows()} == {
        "Tensor.abs_": "raises",
        "atan": "kernel",
        "sin": "argument",
    }


def test_a_script_fails_on_its_assertion_beside_numpy_1(cli):
    call = {"op": "std", "args": [tensor([[1.0, 1.0], [2.0, 2.0]]), 1]}
    cli("run", cli.write_calls([call]), *MINDNLP, "--checks", "grad")
    script = cli.folder / "run" / cli.finding(kind="nonfinite")["repro"]
    assert error_of(python("mindnlp", script.read_text()).stderr).startswith("AssertionError")


def test_a_script_reads_its_result_as_the_worker_did(cli):
    calls = [
        {
            "op": "unique_consecutive",
            "args": [tensor([[]])],
            "kwargs": {"return_counts": True, "return_inverse": True, "dim": 1},
        },
        {"op": "Tensor.__rmod__", "args": [tensor([[False]], "bool"), 3]},
    ]
    cli("run", cli.write_calls(calls), *MINDNLP, "--checks", "output")
    for kind, start in (("raises", "RuntimeError"), ("accepts", "AssertionError: Exception not raised")):
        script = cli.folder / "run" / cli.finding(kind=kind)["repro"]
        assert error_of(python("mindnlp", script.read_text()).stderr).startswith(start)


def test_a_kernel_that_raises_another_error_is_not_blamed(cli):
    call = {"op": "einsum", "args": ["...ik, ...j -> ij", tensor([[[-4.0]]]), tensor([-8.0])]}
    cli("run", cli.write_calls([call]), *MINDNLP, "--checks", "output")
    assert cli.finding(kind="raises")["blame"].endswith("fails too, but in another way")


def test_shared_memory_is_compared_on_the_oldest_release_too(cli):
    calls = cli.write_calls([{"op": "conj", "args": [tensor([1.0, 2.0])]}])
    cli(
        "run", calls, "--backends", "ms@2.7.0,torch", "--modes", "eager", "--checks", "output", "--out", "run"
    )
    assert cli.row(backend="ms@2.7.0")["kind"] == "aliasing"
