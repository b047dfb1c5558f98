"""What a run takes from the cache, and what never goes into it."""

import json
import os
import re
import site
import sys

import pytest

from conftest import tensor
from difftest._workers.import_path import import_state
from difftest._workers.installations import installed_build

pytestmark = pytest.mark.slow

ON_NUMPY = ("--backends", "rough,numpy", "--reference", "numpy", "--no-known", "--no-self-check")
KERNEL_CASE = """\
from difftest import Case, array
from difftest.families import sample
mine = Case("cos:mine", sample(array([1.0])), numpy="kernels.cos", rough="np.cos")
"""


@pytest.fixture
def run(cli):
    def run(*arguments, **variables):
        """The exit status, and how many outcomes came from the cache, of how many."""
        done = cli.planted(
            "run", *arguments, "--out", "run", DIFFTEST_CACHE=str(cli.folder / "cache"), **variables
        )
        told = re.search(r"Note: (\d+) of (\d+) outcomes .* came from the cache", done.stdout)
        return done.returncode, told and (int(told[1]), int(told[2]))

    return run


def calls(cli, **values):
    return cli.write_calls([{"id": op, "op": op, "args": [tensor([value])]} for op, value in values.items()])


def test_a_second_run_takes_the_references_outcomes_for_the_same_calls_only(cli, run):
    assert run(calls(cli, cos=1.0, exp=1.0), *ON_NUMPY) == (0, None)
    assert run("calls.jsonl", *ON_NUMPY) == (0, (2, 2))
    assert run("calls.jsonl", *ON_NUMPY, "--no-cache") == (0, None)
    assert run("calls.jsonl", *ON_NUMPY, NPY_DISABLE_CPU_FEATURES="") == (0, None)
    assert run(calls(cli, cos=1.0, exp=2.0), *ON_NUMPY) == (0, (1, 2))


def test_the_backend_under_test_always_runs_and_a_failing_call_leaves_the_cache(cli, run):
    assert run(calls(cli, sin=1.0, cos=1.0), *ON_NUMPY, PLANTED_MENDED="1") == (0, None)
    assert run("calls.jsonl", *ON_NUMPY, "--no-triage")[0] == 1
    assert run("calls.jsonl", *ON_NUMPY, PLANTED_MENDED="1") == (0, (1, 2))


def test_a_reference_that_calls_the_users_code_is_never_cached(cli, run):
    cli.write({"mine.py": KERNEL_CASE, "kernels.py": "from numpy import cos\n"})
    assert run("mine.py", *ON_NUMPY) == (0, None)
    cli.write({"kernels.py": "from numpy import tan as cos\n"})
    assert run("mine.py", *ON_NUMPY, "--no-triage")[0] == 1


def test_an_adapter_that_does_not_itself_ask_for_it_is_not_cached(cli, run):
    for _ in range(2):
        assert run(calls(cli, cos=1.0), "--backends", "plain,rough", "--no-self-check") == (0, None)


def test_cold_and_cached_runs_give_the_same_results_in_the_references_compiled_modes_too(cli, run):
    arguments = (calls(cli, cos=1.0, exp=0.5), "--backends", "torch", "--modes", "eager,graph")
    assert run(*arguments) == (0, None)
    cold = cli.rows()
    status, (taken, asked) = run(*arguments)
    assert (status, taken, cli.rows()) == (0, asked, cold)
    assert {row["mode"] for row in cold} >= {"graph"}


@pytest.mark.parametrize("change", ["editable", "shadowed", "no record", "edited"])
def test_only_a_wheels_own_files_make_a_build(tmp_path, monkeypatch, change):
    (info := tmp_path / "site/tiny-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: tiny\nVersion: 1\n")
    (info / "RECORD").write_text("tiny.py,,\n")
    (module := tmp_path / "site/tiny.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.delitem(sys.modules, "tiny", raising=False)
    assert (first := installed_build(["tiny"])) == installed_build(["tiny"]) != ""
    if change == "editable":
        (info / "direct_url.json").write_text(
            json.dumps({"url": "file:///source", "dir_info": {"editable": True}})
        )
    elif change == "shadowed":
        (tmp_path / "tiny.py").write_text("")
        monkeypatch.syspath_prepend(tmp_path)
    elif change == "no record":
        (info / "RECORD").unlink()
    else:
        os.utime(module, (0, 0))
    now = installed_build(["tiny"])
    assert now != first and bool(now) == (change == "edited")


def test_a_module_that_a_spelling_imports_itself_is_never_cached(cli, run):
    case = KERNEL_CASE.replace('"kernels.cos"', "\"__import__('kernels').cos(x)\", params='x'")
    cli.write({"mine.py": case, "lib/kernels.py": "from numpy import cos\n"})
    assert run("mine.py", *ON_NUMPY, PYTHONPATH=str(cli.folder / "lib")) == (0, None)
    cli.write({"lib/kernels.py": "from numpy import tan as cos\n"})
    assert run("mine.py", *ON_NUMPY, "--no-triage", PYTHONPATH=str(cli.folder / "lib"))[0] == 1


def test_what_the_users_code_does_to_its_process_does_not_reach_the_cache(cli, run):
    cli.write({"mine.py": KERNEL_CASE, "kernels.py": "import numpy as np\ncos = np.cos\nnp.sin = np.sinh\n"})
    assert run("mine.py", calls(cli, sin=1.0), *ON_NUMPY, "--jobs", "1", "--no-triage")[0] == 1
    assert cli.row(op="sin")["verdict"] == "differ"


def test_a_warning_that_was_made_an_error_is_not_kept(cli, run):
    case = KERNEL_CASE.replace('"kernels.cos"', "'np.mean(x[:0]) * x', params='x'")
    cli.write({"mine.py": case.replace('"np.cos"', "'np.mean(x[:0]) * x'")})
    assert run("mine.py", *ON_NUMPY, PYTHONWARNINGS="error::RuntimeWarning") == (0, None)
    assert cli.row()["rejected"]
    assert run("mine.py", *ON_NUMPY, PYTHONWARNINGS="error::RuntimeWarning") == (0, None)
    assert run("mine.py", *ON_NUMPY) == (0, None)
    assert not cli.row().get("rejected")


@pytest.mark.parametrize("module", ["sitecustomize", "sympy", "wave"])
def test_nothing_is_cached_beside_a_start_up_hook_or_a_shadowed_package(cli, run, module):
    cli.write({f"lib/{module}.py": ""})
    for _ in range(2):
        assert run(calls(cli, cos=1.0), *ON_NUMPY, PYTHONPATH=str(cli.folder / "lib")) == (0, None)


def test_a_path_file_that_runs_code_must_come_from_a_distribution(tmp_path, monkeypatch):
    monkeypatch.setattr(site, "USER_SITE", str(tmp_path))
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    bare = import_state(())
    (tmp_path / "hook.pth").write_text("import mine\n")
    assert import_state(()) is None
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "RECORD").write_text("hook.pth,,\n")
    assert import_state(()) not in (None, bare)
