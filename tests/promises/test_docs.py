"""The public interface is what the docs show. So every Python example in them is run, and they name all of it.

A block is a whole file. A first line `# NAME.py` names it, so that other blocks can import it. What the block holds
says how it is run. A first line `# From PATH` makes it a quotation of that file instead.
"""

import ast
import importlib.util
import os
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

import pytest

from conftest import tensor
from difftest import Case
from difftest.adapter import Adapter, ModelKit, ScriptKit

ROOT = Path(__file__).parents[2]
PAGES = {page: page.read_text() for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))}
BLOCK = re.compile(r"^( *)```python\n(.*?)^ *```\n(?:\s*```text\n\s*(\w+Error:[^\n]*))?", re.M | re.S)
HAS_COMPILER = shutil.which("g++") is not None
PUBLIC_MODULES = (
    "difftest",
    "difftest.families",
    "difftest.adapter",
    "difftest.plugins",
    "difftest_backends.torch_like",
    "difftest_backends.ms.testing",
    "difftest_backends.mindtorch.testing",
)
# The first pattern that a block has gives its kind.
KINDS = {
    "quotation": r"\A# From ",
    "mindtorch test": r"^import mindtorch(?s:.*)^def test_",
    "test": r"^def test_",
    "adapter": r"^class \w+\((Adapter|TorchLike)\)",
    "script": r"difftest\.(run|model|assert_model_agrees)\(",
    "cases": r"^from difftest(\.families import| import .*\bCase\b)",
}


@dataclass(frozen=True)
class Example:
    name: str
    source: str
    error: str  # the line that the docs show it to fail with

    @property
    def kind(self):
        return next((kind for kind, mark in KINDS.items() if re.search(mark, self.source, re.M)), "script")


def examples_in(page, text):
    for number, (indent, source, error) in enumerate(BLOCK.findall(text), 1):
        source = re.sub(f"(?m)^{indent}", "", source)
        named = re.match(r"# (\w+\.py)\n", source)
        # pytest would take a file of another name for a file of cases.
        stem = "test_" * ("def test_" in source) + page.stem.replace("-", "_")
        yield Example(named[1] if named else f"{stem}_{number}.py", source, error)


EXAMPLES = list(dict.fromkeys(found for page, text in PAGES.items() for found in examples_in(page, text)))
QUOTED = sorted({path for text in PAGES.values() for path in re.findall(r"```python\n *# From (.*)", text)})
QUOTED_FILES = [Example(path, (ROOT / path).read_text(), "") for path in QUOTED]


def of_kind(kind):
    """A quoted file of cases joins the run of the other cases."""
    return [example for example in EXAMPLES + QUOTED_FILES * (kind == "cases") if example.kind == kind]


def for_each(kind):
    return pytest.mark.parametrize("example", of_kind(kind), ids=lambda example: example.name)


@pytest.fixture(scope="module")
def project(shared_cli):
    shutil.copytree(ROOT / "examples", shared_cli.folder / "examples")
    if HAS_COMPILER:
        build = re.search(r"(?m)^g\+\+ .*", PAGES[ROOT / "docs/how-to/accept-a-kernel.md"])[0]
        subprocess.run(build.split(), cwd=shared_cli.folder / "examples/kernel", check=True)
    shared_cli.write({example.name: example.source for example in EXAMPLES})
    return shared_cli


def python(project, *arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=project.folder, capture_output=True, text=True, timeout=900)


def test_every_block_is_found_and_no_two_have_one_name():
    found = [example for page, text in PAGES.items() for example in examples_in(page, text)]
    assert len(found) == sum(len(re.findall("```py", text)) for text in PAGES.values())
    assert len({example.name for example in EXAMPLES}) == len(EXAMPLES)
    assert {example.kind for example in EXAMPLES} >= {"adapter", "cases", "mindtorch test", "script", "test"}


@for_each("quotation")
def test_a_quotation_is_in_its_file(example):
    heading, *lines = example.source.splitlines()
    original = (ROOT / heading.removeprefix("# From ")).read_text()
    code = [line.partition("  # ")[0].strip() for line in lines]
    assert [line for line in code if line != "..." and line not in original] == []


@for_each("script")
def test_a_script_ends_as_the_docs_show(project, example):
    done = python(project, example.name)
    assert done.returncode == bool(example.error), done.stderr
    assert example.error in done.stderr


@pytest.fixture(scope="module")
def agreeing_ops(project):
    """All the examples of cases share one run, so that the frameworks start once."""
    files = [example.name for example in of_kind("cases")]
    narrow = ("--modes", "eager", "--checks", "output,grad", "--dtypes", "float32", "--no-triage")
    done = project("run", *files, "--backends", "ms,mint,torch", *narrow, "--out", "cases")
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return {row["op"] for row in project.rows("cases") if row["verdict"] == "agree"}


@for_each("cases")
def test_each_case_is_compared(project, agreeing_ops, example):
    if example.name.startswith("examples/kernel") and not HAS_COMPILER:
        pytest.skip("the kernel is in C++")
    declared = runpy.run_path(str(project.folder / example.name)).values()
    cases = [item for value in declared for item in (value if isinstance(value, list) else [value])]
    names = {case.name.partition(":")[0] for case in cases if isinstance(case, Case)}
    assert names and names <= agreeing_ops


def test_the_tests_pass(project):
    done = python(project, "-m", "pytest", "-q", *(example.name for example in of_kind("test")))
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_tests_for_mindtorch_pass(project):
    done = project("exec", "mindtorch", "--", "pytest", *(test.name for test in of_kind("mindtorch test")))
    assert done.returncode == 0, done.stdout + done.stderr


@for_each("adapter")
def test_an_adapter_is_compared_under_the_entry_point_that_the_docs_give(project, example):
    module = example.name.removesuffix(".py")
    [page] = [text for text in PAGES.values() if example.source in text]
    declared = tomllib.loads(re.search(r"```toml\n(.*?)```", page, re.S)[1])
    [(name, target)] = declared["project"]["entry-points"]["difftest.backends"].items()
    project.write(
        {
            f"site/{example.name}": example.source,
            f"site/{module}-1.dist-info/METADATA": f"Name: {module}\nVersion: 1\n",
            f"site/{module}-1.dist-info/entry_points.txt": f"[difftest.backends]\n{name} = {target}\n",
        }
    )
    calls = [
        {"op": "sin", "args": [tensor([0.5, 2])]},
        {"op": "floor", "args": [{"dtype": "complex64", "shape": [1], "data": [[1, 2]]}]},
    ]
    path = os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), str(project.folder / "site"))))
    arguments = ("run", project.write_calls(calls), "--backends", f"{name},torch", "--modes", "eager")
    done = project(*arguments, "--out", name, env={**os.environ, "PYTHONPATH": path})
    assert done.returncode == 0, done.stdout + done.stderr
    verdicts = {row["op"]: row["verdict"] for row in project.rows(name) if row["backend"] == name}
    assert verdicts == {"sin": "agree", "floor": "unsupported"}


def exported(module):
    """Its `__all__`, read as text, since some of these modules import a framework."""
    tree = ast.parse(Path(importlib.util.find_spec(module).origin).read_text())
    return next(ast.literal_eval(node.value) for node in tree.body if ast.unparse(node).startswith("__all__"))


def words_in_code(text):
    return set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.S))))


@pytest.mark.parametrize("module", PUBLIC_MODULES)
def test_the_docs_name_all_that_is_exported(module):
    assert set(exported(module)) - set().union(*map(words_in_code, PAGES.values())) == set()


@pytest.mark.parametrize("base", [Adapter, ModelKit, ScriptKit])
def test_the_page_on_backends_names_each_member(base):
    members = {name for name in vars(base) if not name.startswith("_")}
    assert members - words_in_code(PAGES[ROOT / "docs/backends.md"]) == set()
