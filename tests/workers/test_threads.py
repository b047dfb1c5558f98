"""Large and subnormal inputs, and a user's kernels, run with the framework's own threads."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from difftest import array
from difftest._data.calls import Call
from difftest._data.steps import Step
from difftest._workers.threads import needs_threads
from difftest_backends.formulas import Formulas

on_several_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core has one thread")
# Each thread takes an equal share, and the remainder is lost.
KERNEL = """\
#include <omp.h>
void twice(const float *x, float *y, long size) {
#pragma omp parallel
    {
        long share = size / omp_get_num_threads(), start = share * omp_get_thread_num();
        for (long i = start; i < start + share; i++) y[i] = 2 * x[i];
    }
}
"""
MODULE = """\
import ctypes, pathlib, torch
library = ctypes.CDLL(str(pathlib.Path(__file__).with_name("kernel.so")))
def twice(x):
    y = torch.zeros_like(x)
    library.twice(ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(y.data_ptr()), ctypes.c_long(x.numel()))
    return y
"""
CASE = """\
from difftest import Case
from difftest.families import tensors
case = Case("twice", tensors(({size},)), params="x", grad=False, torch={torch!r}, unchanged={unchanged!r})
"""
FLAGS = ("--backends", "unchanged,torch", "--modes", "eager", "--out", "run")
# Shrinking stops at a time limit, which a busy machine would reach before the smallest call.
SHRINK_FULLY = ("--shrink-seconds", "120")


@pytest.mark.parametrize(
    ("args", "is_needed"),
    [
        ((array(np.ones(128)), 2), False),
        ((array(np.ones(129), "int8"),), True),
        ((array(np.ones((20, 1))), array(np.ones(20))), True),
        (((64, 64),), True),
        ((array([1.0]), 1000), True),
        ((array([0.0, 1e-30, np.nan]),), False),
        ((array([1.0, -1e-40]),), True),
        ((array([1e-40], "float64"),), False),
        ((array([1 + 1e-40j], "complex64"),), True),
    ],
)
def test_which_calls_need_threads(args, is_needed):
    step = Step(Call("a", "add", args))
    assert needs_threads(step, Formulas(), "cpu") == is_needed
    assert not needs_threads(step, Formulas(), "gpu")


@on_several_cores
def test_a_fault_of_the_frameworks_threads_is_shrunk_and_its_script_fails(cli):
    # The reference would be wrong too if it had more than one thread.
    spelling = "x * min(torch.get_num_threads(), 2)"
    cli.write({"case.py": CASE.format(size=1000, torch=spelling, unchanged=spelling)})
    assert cli.planted("run", "case.py", *FLAGS, *SHRINK_FULLY).returncode == 1
    finding = cli.finding(kind="value")
    assert not finding["label"] and 128 < finding["detail"]["size"] < 1000
    assert cli.script(finding).returncode == 1


@pytest.mark.skipif(shutil.which("gcc") is None, reason="it compiles a kernel")
@on_several_cores
def test_a_users_openmp_kernel_has_its_threads_at_any_size(cli):
    case = CASE.format(size=127, torch="x * 2", unchanged="kernels.twice")
    cli.write({"case.py": case, "kernel.c": KERNEL, "kernels.py": MODULE})
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-fopenmp", "kernel.c", "-o", "kernel.so"], cwd=cli.folder, check=True
    )
    assert cli.planted("run", "case.py", *FLAGS).returncode == 1
    finding = cli.finding(kind="value")
    assert not finding["label"] and "AssertionError" in cli.script(finding).stderr


@pytest.mark.skipif(shutil.which("gcc") is None, reason="it copies GCC's OpenMP runtime")
def test_an_openmp_runtime_is_found_under_a_path_with_a_space(tmp_path):
    original = subprocess.check_output(["gcc", "-print-file-name=libgomp.so.1"], text=True).strip()
    (folder := tmp_path / "my env/lib").mkdir(parents=True)
    script = (
        "import ctypes, sys; from difftest._workers import openmp\n"
        "runtime = ctypes.CDLL(sys.argv[1]); runtime.omp_set_num_threads(3)\n"
        "openmp.use_threads(openmp.loaded_runtimes(), 1); print(runtime.omp_get_max_threads())"
    )
    command = [sys.executable, "-c", script, shutil.copy(original, folder)]
    assert subprocess.check_output(command, text=True) == "1\n"


@on_several_cores
def test_only_a_tuned_worker_is_kept_to_one_core(cli):
    cores = "x * 0 + len(__import__('os').sched_getaffinity(0))"
    cli.write(
        {
            "case.py": "from difftest import Case\nfrom difftest.families import tensors\n"
            f"cases = [Case(f'cores:n{{n}}', tensors((n,)), params='x', ms={cores!r}, numpy={cores!r}) for n in (2, 200)]"
        }
    )
    flags = ("--backends", "ms,numpy", "--reference", "numpy", "--modes", "eager", "--checks", "output")
    cli("run", "case.py", *flags, "--jobs", "1", "--no-self-check", "--no-triage", "--out", "run")
    assert {row["sample"]: row["verdict"] for row in cli.rows()} == {
        "n2-2-float32": "differ",
        "n200-200-float32": "agree",
    }
