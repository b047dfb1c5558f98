"""Users' scripts name a release's flags, and their rules and baselines name its samples, so both stay."""

import json
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import typer

from difftest._cli.main import app

RELEASED = Path(__file__).parent / "42c7319"
SAMPLED_OPS = ("lerp", "nn.functional.leaky_relu", "sum", "nn.Linear")


def flags(command=None, words="difftest"):
    command = command or typer.main.get_command(app)
    found = []
    for param in command.params:
        default = "" if param.default in (None, False) else f" (default {param.default})"
        found += [f"{words} {flag}{default}" for flag in (*param.opts, *param.secondary_opts)]
    for name, subcommand in getattr(command, "commands", {}).items():
        found += [f"{words} {name}", *flags(subcommand, f"{words} {name}")]
    return found


def pytest_flags():
    """The help lists the long names. The short ones count if a project that uses difftest may give them all."""
    command = [sys.executable, "-m", "pytest"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "difftest.toml").touch()
        text = subprocess.check_output([*command, "--help"], cwd=folder, text=True)
        section = text.partition("\ndifftest:\n")[2].partition("\n\n")[0]
        long = [line.split()[0] for line in section.splitlines() if line.startswith("  --difftest-")]
        short = [flag.replace("difftest-", "") for flag in long]
        found_no_test = subprocess.run([*command, *short], cwd=folder, capture_output=True).returncode == 5
    return [f"pytest {flag.partition('=')[0]}" for flag in long + short * found_no_test]


def samples():
    """For a few ops of different families, a checksum of each sample's arguments, by the sample's id."""
    with tempfile.TemporaryDirectory() as folder:
        record = ["record", *SAMPLED_OPS, "--backends", "numpy", "--modes", "graph", "--out", folder]
        subprocess.run([sys.executable, "-P", "-m", "difftest", *record], check=True, capture_output=True)
        lines = [line for path in Path(folder, "calls").iterdir() for line in path.read_text().splitlines()]
    # The last bit of a double that NumPy computed may depend on the processor.
    calls = (json.loads(line)["call"] for line in lines if "float64" not in line and "complex128" not in line)
    return {f"{call['op']} {call['id']}": zlib.crc32(json.dumps(call).encode()) for call in calls}


def test_every_command_and_flag_stays_with_its_default():
    assert set(json.loads((RELEASED / "flags.json").read_text())) - {*flags(), *pytest_flags()} == set()


def test_samples_keep_their_ids_and_values():
    assert json.loads((RELEASED / "samples.json").read_text()).items() - samples().items() == set()
