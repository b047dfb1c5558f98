"""Reproduce the figures of docs/speed.md. Each is a ratio of two things measured here, one after the other.

.venv/bin/python scripts/benchmark.py [suite] [mindtorch] [start] [crash] [scale]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from difftest._workers.backends import find

DIFFTEST = str(Path(sys.executable).with_name("difftest"))
ARITY = {
    **dict.fromkeys(
        ["abs", "cos", "log", "neg", "reciprocal", "rsqrt", "sigmoid", "sin", "sqrt", "square"], 1
    ),
    **dict.fromkeys(
        ["add", "atan2", "div", "hypot", "logaddexp", "maximum", "minimum", "mul", "pow", "sub"], 2
    ),
}
READ_CALLS = """
import json, numpy as np
calls = [json.loads(line) for line in open("calls.jsonl")]
calls = [(call["op"], [np.float32(each["data"]) for each in call["args"]]) for call in calls]
"""
# As op tests are written by hand: one process, default settings, a Cell for each call.
MS_SUITE = """
import mindspore as ms, torch
class OneOp(ms.nn.Cell):
    def __init__(self, name):
        super().__init__()
        self.function = getattr(ms.ops, name)
    def construct(self, *operands):
        return self.function(*operands)
for name, arrays in calls:
    theirs = [torch.from_numpy(each).requires_grad_() for each in arrays]
    wanted = getattr(torch, name)(*theirs)
    wanted.sum().backward()
    for mode in (ms.PYNATIVE_MODE, ms.GRAPH_MODE):
        ms.set_context(mode=mode)
        cell, ours = OneOp(name), [ms.Tensor(each) for each in arrays]
        assert np.allclose(cell(*ours).asnumpy(), wanted.detach(), 1e-3, 1e-3)
        for gradient, leaf in zip(ms.ops.GradOperation(get_all=True)(cell)(*ours), theirs):
            assert np.allclose(gradient.asnumpy(), leaf.grad, 1e-3, 1e-3)
"""
MINDTORCH_SUITE = """
import mindspore as ms, mindtorch.torch as torch
from difftest_backends.mindtorch.testing import TestNet
ms.set_context(mode=ms.GRAPH_MODE, jit_syntax_level=ms.STRICT)
for name, arrays in calls:
    TestNet(getattr(torch, name))(*map(torch.tensor, arrays)).numpy()
"""
EAGER = ("--modes", "eager", "--no-triage", "--out", "run")


def write_calls(count):
    rng = np.random.default_rng(0)
    with open("calls.jsonl", "w") as file:
        for index in range(count):
            op = list(ARITY)[index % len(ARITY)]
            shape = rng.integers(2, 9, rng.integers(1, 4)).tolist()
            operands = [rng.uniform(0.5, 2, shape).tolist() for _ in range(ARITY[op])]
            args = [{"dtype": "float32", "shape": shape, "data": data} for data in operands]
            print(json.dumps({"id": str(index), "op": op, "args": args}), file=file)


def measure(*command, repeats=1):
    """The least seconds of the repeats, and the peak memory of the first process alone."""
    best, peak = float("inf"), 0
    for _ in range(repeats):
        start = time.perf_counter()
        with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None:
                peak = max(peak, process.memory_info().rss)
                time.sleep(0.02)
        best = min(best, time.perf_counter() - start)
        if process.returncode not in ((0, 1) if command[:2] == (DIFFTEST, "run") else (0,)):
            sys.exit(f"{' '.join(command)[:200]} exited with {process.returncode}")
    return best, peak


def report(what, top, bottom, unit="s"):
    print(f"{what}: {top:.3g} {unit} / {bottom:.3g} {unit} = {top / bottom:.3g}", flush=True)


def suite():
    write_calls(400)
    Path("suite.py").write_text(READ_CALLS + MS_SUITE)
    options = ("--backends", "ms,torch", "--modes", "eager,graph", "--checks", "output,grad", "--out", "run")
    by_hand = measure(sys.executable, "suite.py")[0]
    for flags in ((), ("--no-self-check",)):
        ours = measure(DIFFTEST, "run", "calls.jsonl", *options, *flags)[0]
        report(" ".join(("by hand / difftest", *flags)), by_hand, ours)


def mindtorch():
    write_calls(400)
    Path("suite.py").write_text(READ_CALLS + MINDTORCH_SUITE)
    by_hand = measure(DIFFTEST, "exec", "mindtorch", "--", "python", "suite.py")[0]
    options = ("--backends", "mindtorch,torch", "--modes", "graph", "--checks", "output", "--out", "run")
    report("one TestNet a call / difftest", by_hand, measure(DIFFTEST, "run", "calls.jsonl", *options)[0])


def import_seconds(name, statement):
    backend = find(name)
    return measure(backend.provide(install=True), "-c", backend.adapter.prelude() + statement, repeats=3)[0]


def start():
    run = measure(
        DIFFTEST,
        "run",
        "lerp",
        "--backends",
        "ms,mindtorch,torch",
        "--modes",
        "eager",
        "--out",
        "run",
        repeats=3,
    )
    report("eager lerp / importing mindtorch", run[0], import_seconds("mindtorch", "import mindtorch.torch"))


def crash():
    def seconds(size):
        matrix = {"dtype": "float32", "shape": [size, size], "data": np.eye(size).tolist()}
        lines = (
            json.dumps({"id": str(index), "op": "linalg.cholesky", "args": [matrix]}) for index in range(50)
        )
        Path("calls.jsonl").write_text("\n".join(lines))
        options = ("--backends", "ms,torch", "--checks", "output", "--jobs", "1")
        return measure(DIFFTEST, "run", "calls.jsonl", *options, *EAGER, repeats=2)[0]

    # MindSpore dies on the Cholesky factor of an empty matrix.
    report(
        "a crash / importing MindSpore",
        (seconds(0) - seconds(2)) / 50,
        import_seconds("ms", "import mindspore"),
    )


def scale():
    figures = []
    for count in (20_000, 2_000):
        write_calls(count)
        figures.append(
            measure(
                DIFFTEST, "run", "calls.jsonl", "--backends", "ms,torch", "--checks", "output,grad", *EAGER
            )
        )
    report("time, 20,000 calls / 2,000", figures[0][0], figures[1][0])
    report("parent's peak memory, 20,000 calls / 2,000", figures[0][1] / 2**20, figures[1][1] / 2**20, "MB")


if __name__ == "__main__":
    benchmarks = {each.__name__: each for each in (suite, mindtorch, start, crash, scale)}
    os.environ.setdefault("GLOG_v", "3")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in sys.argv[1:] or benchmarks:
            benchmarks[name]()
