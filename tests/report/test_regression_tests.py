"""`difftest show ID --pytest`, on scripts that are written out here. test_causes_of_runs.py runs real ones."""

import ast

import pytest

from difftest._data.errors import UsageError

HEAD = "# A title.\nimport mindspore as ms\n\n"
EAGER = HEAD + "x = ms.Tensor([1.0])\nassert x.sin() == 0\n"
NET = "class Net(ms.nn.Cell):\n    def construct(self, x):\n        return x.sin()\n"
GRAPH = HEAD + "ms.set_context(mode=ms.GRAPH_MODE)\nx = ms.Tensor([1.0])\n" + NET + "assert Net()(x) == 0\n"
PIJIT = HEAD + "x = ms.Tensor([1.0])\ndef forward():\n    return x.sin()\nassert ms.jit(forward)() == 0\n"
BACKENDS = {"ms": {"kind": "ms"}}


def exported(store, command, script=EAGER, backends=BACKENDS, **fields):
    folder = store([{"verdict": "differ"}], [{"op": "sin", "repro": "r.py"} | fields], backends=backends)
    (folder / "r.py").write_text(script)
    return command("show", "1", "--pytest", "--run", folder).stdout


def functions(test):
    return {
        node.name: ast.unparse(node) for node in ast.parse(test).body if isinstance(node, ast.FunctionDef)
    }


def test_it_runs_in_each_mode_in_which_the_script_fails(store, command):
    test = exported(store, command, scripts={"graph": GRAPH, "lax": GRAPH, "pijit": PIJIT})
    shared, captured = functions(test).values()
    assert "parametrize('mode', [ms.PYNATIVE_MODE, ms.GRAPH_MODE])" in shared and "Net()(x)" in shared
    assert shared.count("set_context") == 1 and "def forward" in captured
    assert test.count("import mindspore") == 1 and f"\n{NET}" in test


@pytest.mark.parametrize(
    ("kind", "script"),
    [
        ("ms", "from mindspore import nn\n\nnn.Dropout(p=1.0)\n"),
        ("mint", "from mindspore import mint\n\nprint(mint.arange(3))\n"),
        ("mindnlp", "import mindtorch as torch\n\nprint(torch.tensor([1.0]))\n"),
    ],
)
def test_it_imports_what_it_adds_to_a_script(store, command, kind, script):
    test = exported(store, command, script, backends={"ms": {"kind": kind}})
    assert ("ms." in test) == ("import mindspore as ms" in test) == (kind != "mindnlp")


@pytest.mark.parametrize("scripts", [{}, {"pijit": PIJIT}])
def test_a_crash_runs_in_a_process_of_its_own(store, command, scripts):
    test = exported(store, command, verdict="crash", kind=None, scripts=scripts)
    assert all(("sin()" in text) != ("subprocess.run" in text) for text in functions(test).values())
    assert '__name__ == "__main__"' in test


def test_the_users_text_stays_in_the_docstring(store, command):
    test = exported(store, command, op='a"""; import os; """\\')
    [function] = [node for node in ast.parse(test).body if isinstance(node, ast.FunctionDef)]
    assert "import os" in ast.get_docstring(function) and len(function.body) == 4


@pytest.mark.parametrize(
    ("script", "fields", "says"),
    [
        ("x = (\n", {}, "r.py:1: "),
        ("", {"repro": ""}, "without --no-triage"),
        ("", {"repro": "gone.py"}, "is gone"),
    ],
)
def test_it_says_why_there_is_none(store, command, script, fields, says):
    with pytest.raises(UsageError, match=says):
        exported(store, command, script, **fields)
