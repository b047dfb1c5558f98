"""Finding accelerators, the reason why one is missing, and whether the selftest sees reduced precision."""

import os
import re
from pathlib import Path

import pytest

from conftest import PLANTED, tensor
from difftest._workers.cards import missing

WITH_NPU = str(Path(PLANTED, "with_npu"))
NEEDS = "This build needs CUDA 11.1 with cuDNN 8 or CUDA 11.6 with cuDNN 8"
without_cards = pytest.mark.skipif(
    any(map(os.path.exists, ("/dev/nvidiactl", "/dev/davinci_manager"))),
    reason="this machine has an accelerator",
)


@pytest.fixture(autouse=True)
def no_variable_of_a_toolkit(monkeypatch):
    for name in ("CUDA_HOME", "CUDA_VISIBLE_DEVICES", "ASCEND_RT_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)


def reasons(done):
    return dict(re.findall(r"^  no (gpu|ascend) +(.*)", done.stdout, re.MULTILINE))


def selftest(done):
    return dict(re.findall(r"^  (\w+ on \w+, [^:]*): (.*)", done.stdout, re.MULTILINE))


@without_cards
@pytest.mark.parametrize(
    ("release", "reason"),
    [
        (None, "CUDA_HOME is not set"),
        pytest.param(
            "13.0", "no plugin of MindSpore's fits the nvcc under CUDA_HOME", marks=pytest.mark.slow
        ),
        pytest.param("11.6", r"libmindspore_gpu.so.11.6 did not load: libcu\w+.so", marks=pytest.mark.slow),
    ],
)
def test_doctor_says_why_mindspore_has_no_card(cli, release, reason):
    variables = {}
    if release:
        cli.write(
            {"cuda/bin/nvcc": f"#!/bin/sh\necho 'Cuda compilation tools, release {release}, V{release}.1'"}
        )
        (cli.folder / "cuda/bin/nvcc").chmod(0o755)
        variables["CUDA_HOME"] = str(cli.folder / "cuda")
    found = reasons(cli("doctor", "--backends", "ms", env={**os.environ, **variables}))
    assert re.match(reason, found["gpu"]) and found["gpu"].endswith(NEEDS) and "ascend" not in found["gpu"]
    assert re.match(r"libmindspore_ascend\S* did not load: lib\w+\.so.*CANN", found["ascend"])


@without_cards
@pytest.mark.slow
def test_a_run_that_asks_for_the_card_gives_the_reason(cli):
    calls = cli.write_calls([{"op": "sin", "args": [tensor([1.0])]}])
    done = cli("run", calls, "--backends", "ms,numpy", "--devices", "gpu,ascend", "--out", "run")
    said = " ".join((done.stdout + done.stderr).split())
    assert done.returncode == 3
    assert "the device gpu is not present for ms (CUDA_HOME is not set" in said and NEEDS in said
    assert "the device ascend is not present for ms (libmindspore_ascend" in said


@pytest.mark.parametrize(
    ("counts", "visible", "reason"),
    [
        ({"gpu": 2}, "0", None),
        ({"gpu": 2}, "", "CUDA_VISIBLE_DEVICES lists no card"),
        ({"gpu": 0}, "-1", "CUDA_VISIBLE_DEVICES lists no card"),
        ({"gpu": 0}, "0", "the driver shows no card"),
        ({}, "0", None),
    ],
)
def test_a_hidden_card_is_told_from_none(monkeypatch, counts, visible, reason):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert missing({"cpu": 1, **counts}, {}).get("gpu") == reason


@without_cards
@pytest.mark.slow
def test_doctor_says_that_torch_lacks_torch_npu(cli):
    assert reasons(cli("doctor", "--backends", "torch"))["ascend"] == "torch_npu is not installed"


@pytest.mark.slow
def test_a_torch_npu_that_exits_leaves_the_cpu_and_its_reason(cli):
    done = cli.planted("doctor", "--backends", "torch", PYTHONPATH=WITH_NPU, PLANTED_NO_CANN="1")
    assert done.returncode == 0
    assert reasons(done)["ascend"].startswith("torch_npu did not load: libhccl.so")


@pytest.mark.slow
def test_a_plugin_that_stops_torchs_import_gives_its_own_reason(cli):
    cli.write(
        {
            "site/card.py": "raise ImportError('libhccl.so is missing')",
            "site/card-1.dist-info/METADATA": "Name: card\nVersion: 1\n",
            "site/card-1.dist-info/entry_points.txt": "[torch.backends]\ncard = card:load\n",
        }
    )
    done = cli.planted("doctor", "--backends", "torch", PYTHONPATH=str(cli.folder / "site"))
    assert done.returncode == 3 and "libhccl.so is missing" in done.stdout


@pytest.mark.slow
def test_torch_runs_on_ascend_without_hf32_or_a_fallback_and_keeps_float64(cli):
    def calls():
        yield {"id": "no-kernel", "op": "sin", "args": [tensor([1.0])]}
        yield {"id": "own-dtype", "op": "cos", "args": [tensor([1.0], "float64")]}
        yield {"id": "inner-dtype", "op": "cos", "args": [tensor([1.0])]}
        yield {"id": "float64", "op": "neg", "args": [tensor([0.1], "float64")]}
        yield {"id": "hf32", "op": "conv2d", "args": [tensor([[[[1.0002, 1.0003]]]])] * 2}

    flags = (
        "--backends onnpu,torch --devices ascend --modes eager --checks output --no-self-check --no-triage"
    )
    cli.planted("run", cli.write_calls(calls()), *flags.split(), "--out", "run", PYTHONPATH=WITH_NPU)
    assert {row["sample"]: (row["device"], row.get("lacks") or row["verdict"]) for row in cli.rows()} == {
        "no-kernel": ("ascend", "kernel"),
        "own-dtype": ("ascend", "dtype"),
        "inner-dtype": ("ascend", "differ"),
        "float64": ("ascend", "agree"),
        "hf32": ("ascend", "agree"),
    }


@pytest.mark.slow
@pytest.mark.parametrize("cutting", ["", "1"], ids=["rounded", "cut"])
def test_the_selftest_sees_operands_of_ten_bits(cli, cutting):
    backends = "roundedproducts,roundedconvolutions"
    done = cli.planted("doctor", "--selftest", "--backends", backends, PLANTED_CUTTING=cutting)
    outcomes = selftest(done)
    failed = {name: outcome for name, outcome in outcomes.items() if outcome != "ok"}
    assert (done.returncode, len(outcomes)) == (1, 10)
    assert list(failed) == [
        "roundedproducts on cpu, precision of a product",
        "roundedconvolutions on cpu, precision of a convolution",
    ]
    assert all("TF32 or HF32" in outcome for outcome in failed.values())


def test_an_op_that_a_backend_lacks_is_no_pass_of_the_selftest(cli):
    done = cli.planted("doctor", "--selftest", "--backends", "plain")
    assert selftest(done)["plain on cpu, precision of a convolution"].startswith("not run")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "All 4 passed. 1 could not run.")
