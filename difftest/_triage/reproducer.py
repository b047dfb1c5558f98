"""A finding's script: the source that the worker ran, and an assertion that fails while the difference lasts."""

from __future__ import annotations

import ast
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from difftest._compare.outputs import Mismatch
from difftest._compare.verdicts import Judgement
from difftest._data.arrays import Array, DType, Values
from difftest._data.case import Case
from difftest._data.outcomes import Target, Task
from difftest._data.trees import subscript
from difftest._source.literals import elements, literal, numpy_source, tensor_source
from difftest._source.program import build
from difftest._workers.backends import Backend

MAX_INLINE = 4096  # elements; larger arrays go in a file beside the script
DATA_FILE = "arrays.npz"
_DTYPE_OF = "str({}.dtype).rpartition('.')[2].lower()"


@dataclass
class _Data:
    """Writes arrays as source, or keeps them for the data file."""

    kept: dict[str, Values] = field(default_factory=dict)

    def source(self, values: Values) -> str:
        if values.size <= MAX_INLINE:
            return numpy_source(Array(values.dtype.name, values.shape, values.tobytes()))
        self.kept[f"a{len(self.kept)}"] = values
        return (
            f"np.load(__import__('pathlib').Path(__file__).with_name({DATA_FILE!r}))['a{len(self.kept) - 1}']"
        )


def write(
    backend: Backend,
    target: Target,
    case: Case,
    steps: Sequence[tuple[Task, str]],
    judgement: Judgement,
    headline: str,
    timeout: float,
) -> dict[str, bytes]:
    """The files, by name. `steps` are tasks with their expressions; the last shows the difference."""
    adapter, data = backend.adapter, _Data()
    task = steps[-1][0]
    versions = ", ".join(f"{name} {version}" for name, version in backend.versions.items())
    lines = [
        _comment(headline),
        _comment(f"Seen with {versions} on {backend.processor}. Exits non-zero while the difference lasts."),
        "import numpy as np; from numpy import inf, nan",
        adapter.prelude(),
        adapter.preamble(target.device, target.mode, task.check),
    ]
    for step, expression in steps:
        program = build([step], [expression], adapter, target.mode)
        made = [
            f"{name} = {tensor_source(data.source(each.values), each.dtype, each.layout)}"
            for name, each in program.inputs.items()
        ]
        lines += made if len(made) <= 3 else ["; ".join(made)]
        if step is task:
            lines += _checked(program.source, case, task, judgement, backend, data, timeout)
        else:
            lines += _guarded(
                program.source,
                "except Exception: pass  # an earlier call, needed only for what it leaves behind",
            )
    files = {"repro.py": "".join(line.rstrip("\n") + "\n" for line in lines if line).encode()}
    if data.kept:
        buffer = io.BytesIO()
        arrays: dict[str, Any] = data.kept
        np.savez_compressed(buffer, **arrays)
        files[DATA_FILE] = buffer.getvalue()
    return files


def _comment(text: str) -> str:
    return "# " + "".join(each if each.isprintable() else " " for each in text).replace("coding", "coding ")


def _guarded(source: str, *handlers: str) -> list[str]:
    """Definitions stay at the top level, where MindSpore's parser can read them."""
    statements = ast.parse(source).body
    last_definition = max(
        each.end_lineno or 0 for each in statements if isinstance(each, (ast.FunctionDef, ast.ClassDef))
    )
    lines = source.splitlines()
    # Errors can surface late, so the values are read inside the try.
    read = "repr(grads)" if "grads = " in source else "repr(result)"
    return [
        *lines[:last_definition],
        "try:",
        *(f"    {line}" for line in lines[last_definition:-1]),
        f"    {lines[-1]}; {read}",
        *handlers,
    ]


def _checked(
    source: str, case: Case, task: Task, judgement: Judgement, backend: Backend, data: _Data, timeout: float
) -> list[str]:
    shown = "print(grads)" if task.cotangents else "print(result)"
    if judgement.verdict == "timeout":
        return [
            f"import faulthandler; faulthandler.dump_traceback_later({timeout:g}, exit=True)",
            source,
            shown,
        ]
    if judgement.verdict == "crash":
        return _guarded(source, "except Exception as error: print('no crash, only', repr(error))")
    mismatch = judgement.mismatches[0]
    if mismatch.kind == "raises":
        return [source, shown]
    if mismatch.kind == "accepts":
        return _guarded(
            source,
            "except Exception as error: print('rejected:', repr(error))",
            "else: raise SystemExit(f'accepted, and returned {result}')",
        )
    if mismatch.kind == "message":
        declared = mismatch.expected
        parts = [part for part in declared.message.strip().split("...") if part]
        test = f"type(error).__name__ == {declared.type!r} and all(part in str(error) for part in {parts!r})"
        return _guarded(source, f"except Exception as error: assert {test}, repr(error)")
    if mismatch.kind == "capture" and task.check == "dynamic":
        return [
            source,
            backend.adapter.count_compiles(),
            "assert compiles == 1, f'compiled {compiles} times'",
        ]
    if mismatch.kind == "capture":
        wanted = f"assert (graphs, breaks) == {mismatch.expected}, f'{{graphs}} graphs, {{breaks}} breaks'"
        return [source, backend.adapter.count_graphs(), wanted]
    return [source, *_assertion(mismatch, case, task, data)]


def _assertion(mismatch: Mismatch, case: Case, task: Task, data: _Data) -> list[str]:
    expected = mismatch.expected
    if mismatch.kind == "structure":
        outline = (
            "lambda v: [outline(i) for i in v] if isinstance(v, (tuple, list)) "
            "else 'tensor' if hasattr(v, 'shape') else type(v).__name__"
        )
        return [f"outline = {outline}", f"assert outline(result) == {_outline(expected)!r}, outline(result)"]
    if mismatch.subject == "input":
        actual = f"x{mismatch.path[0]}"
        wanted = data.source(expected.values)
        return [f"np.testing.assert_allclose(to_numpy({actual}), {wanted}, rtol=1e-4, strict=True)"]
    lines = []
    if mismatch.subject == "promise":
        lines = _promise(case, task, data)
        actual = f"promised{subscript(mismatch.path)}"
    else:
        actual = f"{mismatch.subject}{subscript(mismatch.path)}"
    if mismatch.kind == "missing":
        return [f"assert {actual} is not None, 'the gradient is None'"]
    if mismatch.kind == "shape":
        return [f"assert tuple({actual}.shape) == {expected.shape}, {actual}.shape"]
    if mismatch.kind == "dtype":
        return [f"assert {_DTYPE_OF.format(actual)} == {expected.dtype!r}, {actual}.dtype"]
    found = mismatch.discrepancy
    if found is None:
        wanted = repr(expected.name) if isinstance(expected, DType) else repr(expected)
        plain = f"str({actual}).rpartition('.')[2].lower()" if isinstance(expected, DType) else actual
        return (
            [*lines, f"assert {plain} == {wanted}, {actual}"]
            if mismatch.subject != "promise"
            else [*lines, *_promised_shape(mismatch, actual)]
        )
    if mismatch.subject != "promise":
        absent = "0" if mismatch.subject == "grads" else actual
        actual = f"to_numpy({actual}) if hasattr({actual}, 'dtype') else {absent}"
    # Only the elements that differ are asserted: the rest may be free, or another finding's.
    where = np.flatnonzero(found.wrong)[:8]
    picks = "" if len(where) == found.wrong.size else f"[{where.tolist()}]"
    wanted_values = found.expected.reshape(-1)[where]
    lines += [f"actual = np.ravel({actual}){picks}", f"expected = {data.source(wanted_values)}"]
    if mismatch.kind == "zero-sign":
        return [
            *lines,
            "assert (np.signbit(actual.real) == np.signbit(expected.real)).all(), f'{actual} != {expected}'",
        ]
    allowed = np.broadcast_to(found.allowed, found.wrong.shape).reshape(-1)[where]
    if not allowed.any():
        return [*lines, "assert np.array_equal(actual, expected, equal_nan=True), f'{actual} != {expected}'"]
    atol = elements(np.array([_rounded_down(each) for each in allowed.tolist()]))
    return [
        *lines,
        f"assert np.isclose(actual, expected, rtol=0, atol=np.array({atol}), equal_nan=True).all(), "
        "f'{actual} != {expected}'",
    ]


def _promised_shape(mismatch: Mismatch, actual: str) -> list[str]:
    """Without a shape to expect, it is the promise itself that raises."""
    return (
        []
        if mismatch.expected is None
        else [f"assert np.shape({actual}) == {mismatch.expected}, np.shape({actual})"]
    )


def _promise(case: Case, task: Task, data: _Data) -> list[str]:
    definition = ast.parse(case.promise_source).body[0]
    assert isinstance(definition, ast.FunctionDef)
    for node in ast.walk(definition):
        if isinstance(node, ast.arg):
            node.annotation = None
    definition.returns, definition.name = None, "promise"
    definition.body = definition.body[1:] if ast.get_docstring(definition) else definition.body
    invocations = []
    for index, call in enumerate(task.call.parts()):
        arrays = iter([f"wide({data.source(each.values)})" for each in call.arrays])
        arguments = [literal(each, arrays, repr) for each in call.args]
        arguments += [f"{name}={literal(each, arrays, repr)}" for name, each in call.kwargs.items()]
        out = f"read(result[{index}])" if task.call.dynamic else "read(result)"
        if task.call.vmap:
            axes = task.call.vmap.out_axes
            axis = axes if isinstance(axes, int) else f"{axes}[i]"
            several = f"[each.take({index}, {axis}) for i, each in enumerate(y)]"
            out = f"(lambda y: {several} if isinstance(y, list) else y.take({index}, {axes}))({out})"
        invocations.append(f"promise({out}, {', '.join(arguments)})")
    return [
        ast.unparse(definition),
        "wide = lambda a: a.astype({'f': float, 'c': complex}.get(a.dtype.kind, a.dtype))",
        "read = lambda y: [read(each) for each in y] if isinstance(y, (tuple, list)) "
        "else wide(to_numpy(y)) if hasattr(y, 'dtype') else y",
        f"promised = [each for p in [{', '.join(invocations)}] for each in (p if isinstance(p, (tuple, list)) else [p])]",
    ]


def _outline(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_outline(item) for item in value]
    return "tensor" if isinstance(value, Array) else type(value).__name__


def _rounded_down(value: float) -> float:
    if not 0 < value < math.inf:
        return 0.0
    rounded = float(f"{value:.2g}")
    return rounded if rounded <= value else float(f"{value * 0.95:.2g}")
