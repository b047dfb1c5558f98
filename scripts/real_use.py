"""Benchmarks of a port in real use: long runs of training, and a pretrained model of 400 million weights."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from slips.judging import judging, started_backends

EXAMPLES = Path(__file__).parents[1] / "examples"
DIFFTEST = str(Path(sys.executable).with_name("difftest"))
STEPS, SHARDS = 200, 2
# MindSpore's cross entropy is imprecise, so at most steps of the transformer its noise has to be measured in full.
SEEDS = {"training": 10, "transformer": 2}
LARGE = ("hf:BartForConditionalGeneration", "--pretrained", "facebook/bart-large-cnn", "--port", "ms=mindone")
LARGE_WEIGHTS = 406_290_432
FROM_FILES = (
    *("model.py", "--port", "ms=mindone_port.py", "--backends", "ms,torch", "--stand-ins"),
    *("--with", "ms=mindone==0.5.0", "--with", "transformers==4.57.1"),
)
OPTIMIZERS = {"model.py": "torch.optim", "mindone_port.py": "ms.experimental.optim"}


def _judged(jobs):
    with started_backends() as backends:
        for name, seed in jobs:
            net, port = (
                (EXAMPLES / f"{name}{suffix}.py").read_text(encoding="utf-8") for suffix in ("", "_ms")
            )
            with judging(backends, net, port, seed, STEPS) as judge:
                judgement = judge(port)
            verdict = judgement.message if judgement.guilty or judgement.incomplete else "agrees"
            print(f"examples/{name}.py, seed {seed}, {STEPS} steps: {verdict}", flush=True)


def curves():
    jobs = [(name, seed) for name, count in SEEDS.items() for seed in range(count)]
    with ProcessPoolExecutor(SHARDS) as pool:
        list(pool.map(_judged, [jobs[shard::SHARDS] for shard in range(SHARDS)]))


def peaks(*arguments):
    """The most memory and disk of `difftest model`, in bytes. Memory is the proportional set size of all its processes."""
    scratch, start, memory, disk = Path("scratch").absolute(), time.monotonic(), 0, 0
    scratch.mkdir(exist_ok=True)
    process = psutil.Popen(
        [DIFFTEST, "model", *arguments, "--out", "run"], env={**os.environ, "TMPDIR": str(scratch)}
    )
    while process.poll() is None:
        # A process or a file may go while it is measured.
        with contextlib.suppress(psutil.Error, OSError):
            memory = max(
                memory, sum(own.memory_full_info().pss for own in (process, *process.children(True)))
            )
            disk = max(disk, sum(file.stat().st_size for file in scratch.rglob("*") if file.is_file()))
        time.sleep(0.5)
    if process.returncode not in (0, 1):
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return memory, disk, time.monotonic() - start


def size():
    # A tiny model of the same class has all the processes and imports of the large one.
    idle = peaks(LARGE[0], *LARGE[3:], "--forward-only")[0]
    print(f"idle frameworks: {idle / 1e9:.1f} GB", flush=True)

    def report(what, *arguments):
        memory, disk, seconds = peaks(*arguments)
        estimate = json.loads(Path("run/model.json").read_bytes())["estimate"]
        print(
            f"{what}: {(memory - idle) / LARGE_WEIGHTS:.1f} bytes a weight in memory and {disk / LARGE_WEIGHTS:.0f} on disk "
            f"(estimated {estimate['memory'] / LARGE_WEIGHTS:.0f} and {estimate['disk'] / LARGE_WEIGHTS:.0f}), {seconds:.0f} s",
            flush=True,
        )

    report("forward only", *LARGE, "--forward-only")
    for name, module in OPTIMIZERS.items():
        with Path(shutil.copy(next(Path("run/models").glob(f"*/{name}")), name)).open(
            "a", encoding="utf-8"
        ) as file:
            file.write(
                f"del generate\nmake_optimizer = lambda parameters: {module}.AdamW(parameters, 1e-5)\n"
            )
    report("one step of AdamW", *FROM_FILES, "--steps", "1")
