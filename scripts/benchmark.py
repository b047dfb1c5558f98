"""Reproduce the figures of docs/speed.md. Each is a ratio of two things measured here, one after the other.

.venv/bin/python scripts/benchmark.py [suite] [mindtorch] [start] [crash] [scale] [layers] [sweep] [memory] [lerp]

`power` gives the figures of docs/verdicts.md instead, and `slips`, `curves` and `size` those of docs/porting.md. Each
runs only when it is named. The options choose a part of `slips`.
"""

import argparse
import contextlib
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import phases
import real_use
from difftest._workers.backends import find
from difftest._workers.environments import cache_folder
from power import report as power_report
from slips import report as slips_report
from slips.sources import DTYPES, MODELS
from slips.trials import jobs_for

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
import sys, mindspore as ms, mindtorch.torch as torch
from difftest_backends.mindtorch.testing import TestNet
ms.set_context(mode=ms.GRAPH_MODE, jit_syntax_level=ms.STRICT)
for name, arrays in calls:
    net, operands = TestNet(getattr(torch, name)), [torch.tensor(each) for each in arrays]
    net(*operands).numpy()
    if "grad" in sys.argv[1]:
        [gradient.asnumpy() for gradient in ms.ops.GradOperation(get_all=True)(net)(*operands)]
"""
MODEL = """
import torch
def make_model():
    return torch.nn.Sequential(*(each for _ in range({pairs}) for each in (torch.nn.Linear(8, 8), torch.nn.Sigmoid())))
def make_inputs():
    return (torch.randn(4, 8),)
"""
REPEATS = 3
RELEASE = "519e1f7"
PROJECT = Path(__file__).absolute().parents[1]


def write_calls(count):
    rng = np.random.default_rng(0)
    with open("calls.jsonl", "w") as file:
        for index in range(count):
            op = list(ARITY)[index % len(ARITY)]
            shape = rng.integers(2, 9, rng.integers(1, 4)).tolist()
            operands = [rng.uniform(0.5, 2, shape).tolist() for _ in range(ARITY[op])]
            args = [{"dtype": "float32", "shape": shape, "data": data} for data in operands]
            print(json.dumps({"id": str(index), "op": op, "args": args}), file=file)


def run(selection, backends, modes, *flags):
    return (DIFFTEST, "run", selection, "--backends", backends, "--modes", modes, "--out", "run", *flags)


def released(*arguments):
    """The command of the last release, on this checkout's frameworks."""
    if not Path("released").exists():
        subprocess.run(
            ["git", "-C", PROJECT, "archive", "-o", Path("source.tar.gz").absolute(), RELEASE], check=True
        )
        install = ["-m", "pip", "install", "--quiet", "--no-deps", "--target", "released", "source.tar.gz"]
        subprocess.run([sys.executable, *install], check=True)
    return (
        "env",
        f"PYTHONPATH={Path('released').absolute()}",
        sys.executable,
        "-P",
        "-m",
        "difftest",
        *arguments,
    )


def use_a_cache_of_its_own():
    """It has the user's environments and OpInfo samples, and no outcomes."""
    Path("cache").mkdir()
    for name in ("environments", "opinfo"):
        (cache_folder() / name).mkdir(parents=True, exist_ok=True)
        Path("cache", name).symlink_to(cache_folder() / name)
    os.environ["DIFFTEST_CACHE"] = str(Path("cache").absolute())


def verdicts():
    rows = map(json.loads, Path("run/results.jsonl").read_text().splitlines())
    place = ("op", "sample", "backend", "spelling", "mode", "check")
    return {tuple(map(row.get, place)): (row["verdict"], row["kind"]) for row in rows}


def measure(command, cached=False):
    """Its seconds, and the peak memory of the first process alone. The cache is empty unless it is to be `cached`."""
    shutil.rmtree("run", ignore_errors=True)
    if not cached:
        shutil.rmtree("cache/outcomes", ignore_errors=True)
    start, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
    if process.returncode not in ((0, 1) if "--out" in command else (0,)):
        sys.exit(f"{' '.join(command)[:200]} exited with {process.returncode}")
    return time.perf_counter() - start, peak


def medians(*commands):
    """The commands take turns, so that a machine whose speed drifts slows them all alike."""
    rounds = [[measure(command)[0] for command in commands] for _ in range(REPEATS)]
    return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


def report(what, top, bottom, unit="s"):
    print(f"{what}: {top:.3g} {unit} / {bottom:.3g} {unit} = {top / bottom:.3g}", flush=True)


def against_difftest(what, by_hand, ours):
    theirs, default, without = medians(by_hand, ours, (*ours, "--no-self-check"))
    report(f"{what} / difftest", theirs, default)
    report(f"{what} / difftest --no-self-check", theirs, without)


def suite():
    write_calls(400)
    Path("suite.py").write_text(READ_CALLS + MS_SUITE)
    ours = run("calls.jsonl", "ms,torch", "eager,graph", "--checks", "output,grad")
    against_difftest("by hand", (sys.executable, "suite.py"), ours)


def mindtorch():
    write_calls(400)
    Path("suite.py").write_text(READ_CALLS + MINDTORCH_SUITE)
    for checks in ("output,grad", "output"):
        by_hand = (DIFFTEST, "exec", "mindtorch", "--", "python", "suite.py", checks)
        ours = run("calls.jsonl", "mindtorch,torch", "graph", "--checks", checks)
        against_difftest(f"one TestNet a call, {checks}", by_hand, ours)


def importing(name, module):
    backend = find(name)
    return (backend.provide(install=True), "-c", f"{backend.adapter.prelude()}import {module}")


def start():
    lerp = run("lerp", "ms,mindtorch,torch", "eager")
    report("eager lerp / importing mindtorch", *medians(lerp, importing("mindtorch", "mindtorch.torch")))


def crash():
    def factoring(size):
        matrix = {"dtype": "float32", "shape": [size, size], "data": np.eye(size).tolist()}
        calls = ({"id": str(index), "op": "linalg.cholesky", "args": [matrix]} for index in range(50))
        Path(f"{size}.jsonl").write_text("\n".join(map(json.dumps, calls)))
        return run(f"{size}.jsonl", "ms,torch", "eager", "--checks", "output", "--jobs", "1", "--no-triage")

    # MindSpore dies on the Cholesky factor of an empty matrix.
    crashing, sound, imported = medians(factoring(0), factoring(2), importing("ms", "mindspore"))
    report("a crash / importing MindSpore", (crashing - sound) / 50, imported)


def scale():
    figures = []
    for count in (20_000, 2_000):
        write_calls(count)
        figures.append(measure(run("calls.jsonl", "ms,torch", "eager", "--checks", "output,grad")))
    report("time, 20,000 calls / 2,000", figures[0][0], figures[1][0])
    report("parent's peak memory, 20,000 calls / 2,000", figures[0][1] / 2**20, figures[1][1] / 2**20, "MB")


def layers():
    commands = []
    for pairs in (100, 10):
        Path(f"model_{pairs}.py").write_text(MODEL.format(pairs=pairs))
        commands.append(
            (DIFFTEST, "model", f"model_{pairs}.py", "--backends", "mindtorch,torch", "--out", "run")
        )
    report("time, 200 layers / 20", *(measure(each)[0] for each in commands))


def a_tenth_of_the_ops():
    listed = subprocess.check_output(released("list"), text=True).splitlines()[1:]
    ops = sorted(line.split()[0] for line in listed)
    return random.Random(0).sample(ops, len(ops) // 10)


def sweep():
    # One of these ops hangs. Under the default limit its wait would be as long as all the rest of the run.
    options = {"backends": "ms,mint,mindtorch,torch", "modes": "eager", "timeout": 3, "jobs": 2, "out": "run"}
    tenth = a_tenth_of_the_ops()
    flags = [word for name, value in options.items() for word in (f"--{name}", str(value))]
    before = measure(released("run", *tenth, *flags))[0]
    Path("run").rename("before")
    given = {**options, "selection": tenth, "like": "before"}
    Path("options.json").write_text(json.dumps(given))
    now = measure((sys.executable, phases.__file__, "options.json"))[0]
    report(f"a tenth of the sweep, {RELEASE} / now", before, now)
    stages = json.loads(phases.REPORT.read_text())
    total = sum(sum(seconds.values()) for seconds in stages.values())
    for stage, seconds in stages.items():
        print(f"  {stage}: {', '.join(f'{role} {own / total:.1%}' for role, own in seconds.items())}")
    first = sum(seconds.get(phases.FIRST, 0) for seconds in stages.values())
    report("CPU time, the first process / all", first, total)
    for cores in (16, 64):
        print(f"  by Amdahl's law, {cores} cores / one: {total / (first + (total - first) / cores):.3g}")


def peak_of_all(command):
    """The most memory that the command and its processes held together. Pages that they share count once."""
    peak = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as first:
        while first.poll() is None:
            held = 0
            for process in (first, *first.children(recursive=True)):
                with contextlib.suppress(psutil.Error):
                    held += process.memory_full_info().pss
            peak = max(peak, held)
            time.sleep(1)
    return peak


def memory():
    flags = (
        "--backends",
        "ms,mindtorch,torch",
        "--dtypes",
        "float32",
        "--no-triage",
        "--no-cache",
        "--out",
        "run",
    )
    for modes in ("eager", "eager,graph"):
        few, many = (
            peak_of_all((DIFFTEST, "run", *list(ARITY)[:6], *flags, "--modes", modes, "--jobs", jobs)) / 2**20
            for jobs in "26"
        )
        print(
            f"{modes}: {few:.0f} MB with 2 jobs, and {(many - few) / 4:.0f} MB for each further one",
            flush=True,
        )


def lerp():
    def cost(command, cached=False):
        return 1000 * measure(command, cached)[0] / len(verdicts())

    arguments = ("run", "lerp", "--backends", "ms,mindtorch,torch", "--out", "run")
    before = cost(released(*arguments))
    report(f"a result of lerp, {RELEASE} / an empty cache", before, cost((DIFFTEST, *arguments)), "ms")
    cold = verdicts()
    report(
        f"a result of lerp, {RELEASE} / a second run", before, cost((DIFFTEST, *arguments), cached=True), "ms"
    )
    changed = sorted({place for place, _ in cold.items() ^ verdicts().items()})
    print(f"{len(changed)} of {len(cold)} verdicts differ in the second run", *changed, sep="\n  ")


def power():
    print(*power_report.lines(power_report.measure()), sep="\n")


def slips(asked):
    jobs = jobs_for(asked.model or MODELS, asked.dtype or DTYPES, asked.share, asked.seeds)
    results = slips_report.measure(jobs)
    print(*slips_report.lines(results), sep="\n")
    if asked.misses:
        slips_report.keep_misses(results, asked.misses)


def parsed_arguments(names):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--model", action="append", choices=MODELS)
    parser.add_argument("--dtype", action="append", choices=DTYPES)
    parser.add_argument(
        "--share", type=float, default=0.5, help="of the mutants and rewrites; 0.5 tries each in one dtype"
    )
    parser.add_argument("--seeds", type=int, default=20, help="how many for each right port")
    parser.add_argument(
        "--misses", type=os.path.abspath, metavar="FOLDER", help="gets the files of each miss"
    )
    asked = parser.parse_args()
    if unknown := set(asked.names).difference(names):
        parser.error(f"there is no benchmark {min(unknown)}; choose from {', '.join(names)}")
    if not 0 <= asked.share <= 1 or asked.seeds < 0 or not (asked.share or asked.seeds):
        parser.error("--share is from 0 to 1, --seeds is 0 or more, and one of them is above 0")
    return asked


if __name__ == "__main__":
    benchmarks = {
        each.__name__: each for each in (suite, mindtorch, start, crash, scale, layers, sweep, memory, lerp)
    }
    named_only = {
        "power": power,
        "slips": lambda: slips(asked),
        "curves": real_use.curves,
        "size": real_use.size,
    }
    asked = parsed_arguments([*benchmarks, *named_only])
    os.environ.setdefault("GLOG_v", "3")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        use_a_cache_of_its_own()
        for name in asked.names or benchmarks:
            {**benchmarks, **named_only}[name]()
