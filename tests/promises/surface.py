"""Lists difftest's public surface as JSON. Under a release, its output is that release's `surface.json`."""

import ast
import importlib
import importlib.util
import inspect
import json
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import typer

from difftest._cli.main import app

MODULES = ("difftest", "difftest.families", "difftest.adapter")
SAMPLED_OPS = ("lerp", "nn.functional.leaky_relu", "sum", "nn.Linear")
# These import their frameworks, so they are read as text.
HELPER_MODULES = ("difftest_backends.ms.testing", "difftest_backends.mindtorch.testing")


def parameters(function):
    """Each parameter as Python writes it, without its annotation."""
    bare = (each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values())
    return [f"{each.kind.name.lower()} {each}" for each in bare]


def described(name, value):
    if inspect.isfunction(value) or inspect.ismethod(value):
        return {name: parameters(value)}
    if not inspect.isclass(value) or issubclass(value, Exception):
        return {name: []}
    found = {name: parameters(value)}
    for member in vars(value):
        if not member.startswith("_"):
            found |= described(f"{name}.{member}", getattr(value, member))
    return found


def names():
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            found |= described(f"{module.__name__}.{name}", getattr(module, name))
    for module in HELPER_MODULES:
        tree = ast.parse(Path(importlib.util.find_spec(module).origin).read_text())
        functions = {node.name: node.args for node in tree.body if isinstance(node, ast.FunctionDef)}
        listed = next(node.value for node in tree.body if ast.unparse(node).startswith("__all__"))
        for name in ast.literal_eval(listed):
            found[f"{module}.{name}"] = (
                parameters(_function_taking(functions[name])) if name in functions else []
            )
    return found


def _function_taking(arguments):
    """A function with these parameters, whose defaults are their own source, since some name a framework."""
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    for defaults in (arguments.defaults, arguments.kw_defaults):
        defaults[:] = [each and ast.Constant(ast.unparse(each)) for each in defaults]
    return eval(f"lambda {ast.unparse(arguments)}: None")


def flags(command=None, words="difftest"):
    command = command or typer.main.get_command(app)
    found = []
    for each in command.params:
        default = "" if each.default in (None, False) else f" (default {each.default})"
        found += [f"{words} {flag}{default}" for flag in (*each.opts, *each.secondary_opts)]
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
        short = [each.replace("difftest-", "") for each in long]
        found_no_test = subprocess.run([*command, *short], cwd=folder, capture_output=True).returncode == 5
    return [f"pytest {each.partition('=')[0]}" for each in long + short * found_no_test]


def samples():
    """For a few ops of different families, a checksum of each sample's arguments, by the sample's id."""
    with tempfile.TemporaryDirectory() as folder:
        record = ["record", *SAMPLED_OPS, "--backends", "numpy", "--modes", "graph", "--out", folder]
        subprocess.run([sys.executable, "-P", "-m", "difftest", *record], check=True, capture_output=True)
        lines = [line for path in Path(folder, "calls").iterdir() for line in path.read_text().splitlines()]
    # The last bit of a double that NumPy computed may depend on the processor.
    calls = (json.loads(line)["call"] for line in lines if "float64" not in line and "complex128" not in line)
    return {f"{call['op']} {call['id']}": zlib.crc32(json.dumps(call).encode()) for call in calls}


def surface():
    return {"names": names(), "flags": flags() + pytest_flags(), "samples": dict(sorted(samples().items()))}


if __name__ == "__main__":
    print(json.dumps(surface(), indent=1))
