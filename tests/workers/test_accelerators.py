"""No accelerator is at hand, so each of its habits is planted in a backend that poses as one."""

import subprocess
import sys
import sysconfig

import numpy as np
import pytest

from conftest import tensor

pytestmark = pytest.mark.slow

SPOILING = (
    "SyncStream failed for op Add",
    "Sync run failed",
    "an aicore exception",
    "synchronous stream still failed",
)


@pytest.fixture(autouse=True)
def every_card_is_visible(monkeypatch):
    for name in ("CUDA_VISIBLE_DEVICES", "ASCEND_RT_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def on_ascend(shared_cli):
    one, rng = tensor([1.0]), np.random.default_rng(0)
    calls = [
        {"id": "no-kernel", "op": "sin", "args": [one]},
        {"id": "own-dtype", "op": "cos", "args": [tensor([1.0], "float64")]},
        {"id": "inner-dtype", "op": "cos", "args": [one]},
        {"id": "hf32", "op": "conv1d", "args": [tensor(rng.random((1, 1, n)).tolist()) for n in (9, 2)]},
    ]
    for message in SPOILING:
        calls += [
            {"op": "full_like", "args": [one, message]},
            {"id": f"after {message}", "op": "neg", "args": [one]},
        ]
    options = (
        "--backends",
        "posing,torch",
        "--checks",
        "output",
        "--no-self-check",
        "--no-triage",
        "--out",
        "run",
    )
    done = shared_cli.planted("run", shared_cli.write_calls(calls), *options, ASCEND_RT_VISIBLE_DEVICES="0")
    assert "posing-ascend-eager" in done.stdout, done.stdout + done.stderr
    return {row["sample"]: (row["verdict"], row.get("lacks") or row["kind"]) for row in shared_cli.rows()}


def test_an_op_that_the_card_lacks_does_not_pass_on_the_cpu(on_ascend):
    assert on_ascend["no-kernel"] == ("unsupported", "kernel")


def test_hf32_is_no_false_alarm(on_ascend):
    assert on_ascend["hf32"] == ("agree", None)


def test_ascend_refusing_the_calls_own_dtype_is_a_limitation_and_any_other_a_bug(on_ascend):
    assert (on_ascend["own-dtype"], on_ascend["inner-dtype"]) == (
        ("unsupported", "dtype"),
        ("differ", "raises"),
    )


@pytest.mark.parametrize("message", SPOILING)
def test_a_spoilt_worker_is_replaced(on_ascend, message):
    assert on_ascend[f"after {message}"] == ("agree", None)


@pytest.fixture
def other_python(tmp_path):
    """An interpreter that is not difftest's, and has NumPy."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "other"], check=True)
    [site] = tmp_path.glob("other/lib/*/site-packages")
    (site / "shared.pth").write_text(sysconfig.get_path("purelib"))
    return tmp_path / "other/bin/python"


@pytest.mark.parametrize("through", ["PYTHONPATH", "PYTHONUSERBASE"])
def test_a_toolkits_packages_are_found_and_shadow_nothing(cli, other_python, through):
    folder = "cann" if through == "PYTHONPATH" else f"cann/lib/python3.{sys.version_info.minor}/site-packages"
    cli.write({f"{folder}/te.py": "version = '8.1'", f"{folder}/scipy.py": "raise SystemExit('shadowed')"})
    variables = {through: str(cli.folder / "cann")}
    done = cli.planted("doctor", "--backends", "toolkit", "--python", f"toolkit={other_python}", **variables)
    assert done.returncode == 0 and "te 8.1" in done.stdout, done.stdout


def test_an_interpreter_whose_framework_the_adapter_cannot_drive_is_named(cli):
    done = cli.planted("doctor", "--backends", "demanding", "--python", f"demanding={sys.executable}")
    assert done.returncode == 3
    assert f"has numpy {np.__version__}, and the adapter drives only numpy>=99" in done.stdout


def test_mindtorch_on_a_stable_mindspore_says_which_it_needs(cli):
    done = cli("doctor", "--backends", "mindtorch", "--python", f"mindtorch={sys.executable}")
    assert done.returncode == 3 and "the adapter drives only mindspore-dev<2.6" in done.stdout


def workers_seen(cli, *options, **variables):
    """For each card that was used, the most workers that it had at once."""
    (cards := cli.folder / "cards").mkdir()
    calls = cli.write_calls({"op": "sort", "args": [tensor([index, 1])]} for index in range(400))
    arguments = ("--backends", "plain,carded", "--devices", "gpu", "--jobs", "8", "--out", "run", *options)
    done = cli.planted("run", calls, *arguments, PLANTED_CARDS=str(cards), **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    seen = sorted(tuple(map(int, line.split())) for line in (cards / "seen").read_text().splitlines())
    return dict(seen)


def test_a_card_has_few_workers_and_one_that_is_not_visible_none(cli):
    seen = workers_seen(cli, CUDA_VISIBLE_DEVICES="5,-1,6")
    assert seen.keys() == {0} and seen[0] <= 2


def test_the_user_sets_how_many(cli):
    assert workers_seen(cli, "--workers-per-card", "1") == {0: 1, 1: 1}


def test_with_no_card_visible_the_device_is_absent(cli):
    assert (
        "cpu (not found: gpu" in cli.planted("doctor", "--backends", "carded", CUDA_VISIBLE_DEVICES="").stdout
    )


def test_the_selftest_passes_where_all_works_and_names_what_does_not(cli):
    done = cli.planted("doctor", "--selftest", "--backends", "torch,carded,fallingback")
    outcomes = dict(
        line.strip().split(": ", 1) for line in done.stdout.partition("Self-test\n")[2].splitlines()
    )
    assert done.returncode == 1, done.stdout + done.stderr
    for place in ("torch on cpu", "carded on gpu", "fallingback on cpu"):
        assert [outcomes[f"{place}, {name}"] for name in ("placement", "crash recovery", "planted bug")] == [
            "ok"
        ] * 3
    assert "it ran on cpu, not on gpu" in outcomes["fallingback on gpu, placement"]
