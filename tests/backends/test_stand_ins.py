"""MindSpore's stand-ins: how they are installed and chosen, and that each agrees with PyTorch."""

import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import difftest_backends

pytestmark = pytest.mark.slow

PACKAGE = Path(difftest_backends.__file__).parent / "ms" / "stand_ins"
PORT = """
import json, mindspore as ms, numpy as np
import zipped as stand_ins
stand_ins.install()
stand_ins.install()
from mindspore import mint
lacking = stand_ins.lacking()
x = ms.Tensor(np.ones((2, 3), "float32"))

def error(call):
    try:
        call()
    except Exception as error:
        return [type(error).__name__, str(error)]

def through_a_view(x):
    base = x * 1
    base[1].mul_(3)
    return base

seen = {"all": list(stand_ins.dispatch.STAND_INS), "lacking": lacking, "after trials": stand_ins.called()}
stand_ins.use(lacking)
mint.nn.Conv1d(2, 2, 1)(mint.nn.LayerNorm(3)(x))
mint.exp(x.double()), mint.split(x, 1), mint.where(x > 0, x, x)
seen["called"] = stand_ins.called()
seen["unhandled"] = error(lambda: mint.nn.functional.embedding(x.long(), x, max_norm=1.0))
seen["invalid"] = error(lambda: mint.nn.functional.layer_norm(x, (2,)))
seen["unknown"] = error(lambda: stand_ins.use(["mint.arrange"]))
stand_ins.use(["Tensor.mul_"])
seen["after use"] = stand_ins.called()
seen["written"] = through_a_view(x).asnumpy().tolist()
seen["gradient"] = ms.grad(through_a_view)(x).asnumpy().tolist()
seen["not in use"] = error(lambda: mint.arange(3).asnumpy())
print(json.dumps(seen))
"""
# PyTorch gives 0 where MindSpore's formula gives NaN.
GRADIENTS_AT_INFINITY = ("mint_atan2-inf",)
# MindSpore's own autograd misjudges what these writes reach, with stand-ins or without. Their outputs are compared.
UNTRACKED_WRITES = re.compile(
    r"write_to_(base|index_list)|write_through_(reshape|view|flatten|transpose|permute|(un)?squeeze|narrow|diagonal)"
)


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """What a port sees that imports the package from a zip, under another name."""
    archive = tmp_path_factory.mktemp("zip") / "stand_ins.zip"
    with zipfile.ZipFile(archive, "w") as zipped:
        for path in PACKAGE.glob("*.py"):
            zipped.write(path, f"zipped/{path.name}")
    environment = {**os.environ, "PYTHONPATH": str(archive)}
    ended = subprocess.run([sys.executable, "-c", PORT], env=environment, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout.splitlines()[-1])


def test_only_missing_kernels_are_lacking(seen):
    missing = {"mint.arange", "Tensor.clone", "mint.nn.functional.softplus", "mint.matmul(bfloat16)"}
    present = {"mint.split", "Tensor.add_", "mint.nn.functional.interpolate(trilinear)"}
    assert (missing | present) & set(seen["lacking"]) == missing
    assert present <= set(seen["all"])


def test_a_ports_calls_are_recorded_and_those_of_stand_ins_are_not(seen):
    assert seen["after trials"] == seen["after use"] == {}
    assert seen["called"] == {
        "mint.nn.functional.conv1d": True,
        "mint.nn.functional.layer_norm": True,
        "mint.split": False,
    }


def test_a_stand_in_runs_only_while_it_is_in_use(seen):
    assert "Arange unregistered" in seen["not in use"][1]
    assert seen["unknown"] == ["ValueError", "There is no stand-in named mint.arrange."]


def test_an_argument_is_never_ignored(seen):
    message = "The stand-in for mint.nn.functional.embedding does not handle the argument max_norm."
    assert seen["unhandled"] == ["Unhandled", message]
    assert seen["invalid"][0] == "ValueError"
    assert "layer_norm" in seen["invalid"][1]


def test_a_write_to_a_view_reaches_its_base_and_the_gradient(seen):
    assert seen["written"] == seen["gradient"] == [[1, 1, 1], [3, 3, 3]]


def is_excused(row):
    return row["check"] == "grad" and (
        UNTRACKED_WRITES.fullmatch(row["op"])
        or row["sample"].startswith(GRADIENTS_AT_INFINITY)
        or row.get("kind") == "subnormal"
    )


def test_each_stand_in_agrees_with_pytorch_on_its_case(cli, seen):
    source = f"from planted_ms.cases import held\ncases = held({seen['all']!r}, most=16)\n"
    (cli.folder / "held_cases.py").write_text(source)
    options = (
        "--backends standins,torch --modes eager --shallow --no-triage --no-known --no-self-check --out run"
    )
    ended = cli.planted("run", "held_cases.py", *options.split())
    assert ended.returncode in (0, 1), ended.stderr
    rows = [row for row in cli.rows() if row["backend"] == "standins"]
    wrong = [row for row in rows if row["verdict"] not in ("agree", "unsupported", "skipped")]
    assert [(row["sample"], row["check"], row["message"]) for row in wrong if not is_excused(row)] == []
    compared = {row["spelling"] for row in rows if row["verdict"] == "agree" and not row.get("rejected")}
    identifiers = {name: "".join(c if c.isalnum() else "_" for c in name) for name in seen["all"]}
    assert [name for name, identifier in identifiers.items() if f"held.{identifier}" not in compared] == []


def test_a_run_of_ops_never_installs_them(cli):
    (cli.folder / "probe.py").write_text(
        "from difftest import Case\n"
        "from difftest.families import tensors\n"
        "SOURCE = '''def op(x):\n    import sys\n"
        "    return x + len([name for name in sys.modules if 'stand_ins' in name])'''\n"
        "case = Case('probe', tensors((2,), dtypes=('float32',)), function=SOURCE, ms='op', mint='op')\n"
    )
    options = "--backends ms,mint,torch --modes eager --checks output --dtypes float32 --shallow --no-triage --out run"
    cli("run", "probe.py", "zeros_like", *options.split())
    verdicts = {(row["op"], row["backend"], row["verdict"]) for row in cli.rows() if not row.get("edge")}
    assert {each for each in verdicts if each[0] == "probe" and each[1] != "torch"} == {
        ("probe", "ms", "agree"),
        ("probe", "mint", "agree"),
    }
    lacking = [row for row in cli.rows() if (row["op"], row["backend"]) == ("zeros_like", "mint")]
    assert lacking and all("ZerosLikeExt unregistered" in row["message"] for row in lacking)
