import ast
from pathlib import Path

import numpy as np
import pytest

import difftest
import difftest_backends
from difftest._data.arrays import array
from difftest._data.calls import Call
from difftest._data.steps import Step
from difftest._source.program import build
from difftest._workers.backends import adapter_class, entry_points
from difftest.adapter import Adapter

X, Y = array([1, 2]), array([10, 20])
CORE, BACKENDS = Path(difftest.__file__).parent, Path(difftest_backends.__file__).parent
WORKER_SIDE = [
    *(CORE / name for name in ("__init__.py", "adapter.py", "_capture.py")),
    *(
        CORE / "_workers" / name
        for name in ("__init__.py", "bootstrap.py", "server.py", "handler.py", "execute.py")
    ),
    *(CORE / "_workers" / name for name in ("import_path.py", "installations.py", "openmp.py", "shell.py")),
    CORE / "_models" / "__init__.py",
    *CORE.glob("_models/worker/*.py"),
    *CORE.glob("_data/*.py"),
    *CORE.glob("_source/*.py"),
    *BACKENDS.rglob("*.py"),
]


def step(op, *args, **options):
    return Step(Call("a", op, args), **options)


def result_of(program):
    scope = {name: value.values.copy() for name, value in program.inputs.items()}
    exec(program.source, scope)
    return np.array(scope["result"]).tolist()


def test_each_tensor_is_an_argument_so_that_none_is_constant_folded():
    program = build([step("cat", (X, Y))], ["cat((x0, x1))"], Adapter(), "eager")
    assert program.source == "def f(x0, x1):\n    return cat((x0, x1))\nrun = f\nresult = run(x0, x1)\n"
    assert program.inputs == {"x0": X, "x1": Y}


def test_a_batch_has_a_result_for_each_step():
    steps = [step("add", X, Y), step("Tensor.__imul__", Y, 2)]
    assert result_of(build(steps, ["x0 + x1", "x2 *= 2; x2"], Adapter(), "eager")) == [[11, 22], [20, 40]]


def test_a_semicolon_in_a_string_is_not_a_statements_end():
    assert result_of(build([step("len", X)], ["x0 * len('a; b')"], Adapter(), "eager")) == [4, 8]


def test_a_gradient_leaves_out_integers_and_constants():
    given = step("f", X, array([1], "int64"), array([1], constant=True), form="grad", cotangents=(((), Y),))
    program = build([given], ["x0"], adapter_class("torch")(), "eager")
    assert "x0.requires_grad_()" in program.source
    assert program.source.count("requires_grad_") == 1
    assert program.inputs["w0"] == Y


@pytest.mark.parametrize("name", sorted(entry_points()))
def test_every_mode_gives_a_program_that_python_3_9_parses(name):
    adapter = adapter_class(name)()
    for mode in adapter.modes:
        for check in {"output", "grad"} & set(adapter.checks):
            given = step("neg", X, form=check, cotangents=(((), Y),) if check == "grad" else ())
            source = (
                adapter.preamble("cpu", mode, check) + "\n" + build([given], ["-x0"], adapter, mode).source
            )
            tree = ast.parse(source, feature_version=(3, 9))
            names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
            assert ("grads" if check == "grad" else "result") in names


def test_worker_side_modules_are_python_3_9():
    for path in WORKER_SIDE:
        source = path.read_text()
        tree = ast.parse(source, str(path), feature_version=(3, 9))
        annotations = [
            getattr(node, name, None) for node in ast.walk(tree) for name in ("annotation", "returns")
        ]
        # 3.9 cannot evaluate `int | None`.
        if any("|" in ast.unparse(annotation) for annotation in annotations if annotation):
            assert "from __future__ import annotations" in source, path
