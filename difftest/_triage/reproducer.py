"""A finding's script: the source that the worker ran, and an assertion that fails while the difference lasts."""

import ast
import io
from collections.abc import Sequence
from functools import cache

import numpy as np

from difftest._checks.assertions import Script
from difftest._checks.check import Check
from difftest._checks.comparison import Comparison
from difftest._checks.judgement import Judgement
from difftest._checks.sides import Side
from difftest._data.files import encoded
from difftest._data.outcomes import Batch, Target
from difftest._data.results import ERROR_KINDS
from difftest._data.steps import Form, Step
from difftest._source.literals import tensor_lines
from difftest._source.own_modules import for_a_script
from difftest._source.program import build
from difftest._source.scripts import DATA_FILE, SCRIPT, opening

_EARLIER_CALL = "except Exception: pass  # an earlier call, needed only for what it leaves behind"
# Errors can surface late, so a script reads the values as its worker did. To print a tensor is not the same:
# that works on some which cannot be read, and fails on some which can.
_READ = (
    "read = lambda v: [*map(read, v)] if isinstance(v, (tuple, list)) else read([*v.values()]) if isinstance(v, dict) "
    "else to_numpy(v) if hasattr(v, 'dtype') and not isinstance(v, (np.ndarray, np.generic)) else v"
)


def write(
    side: Side, shown: Comparison, judgement: Judgement, headline: str, label: str, timeout: float
) -> dict[str, bytes]:
    """The files, by name. `shown` has the difference."""
    adapter, mode = side.adapter, shown.target.mode
    script = Script(adapter, shown.target.task, shown.target.outcome)
    earlier = [answer for answer in shown.earlier if answer.outcome.expression]
    target = Target(side.name, side.device, mode)
    lines = opening(adapter, side.info, target, shown.check.name, headline, label)

    def source_of(steps: Sequence[Step], expressions: Sequence[str]) -> str:
        """Adds the lines that make the program's inputs, and returns the program."""
        program = build(steps, expressions, adapter, mode)
        made = tensor_lines(
            program.inputs, cache(lambda name: script.array(program.inputs[name].values)), adapter.broadcast
        )
        lines.extend(made if len(made) <= 3 else ["; ".join(made)])
        return for_a_script(program.source, steps, adapter)

    is_about_an_error = judgement.verdict != "differ" or judgement.mismatches[0].kind in ERROR_KINDS
    lines += [_READ] * (is_about_an_error or bool(earlier))
    for answer in earlier:
        source = source_of([answer.task.step], [answer.outcome.expression])
        lines += _guarded(source, answer.task.form, _EARLIER_CALL)
    if shown.batch:
        source = source_of(shown.batch.steps, shown.batch.expressions) + _one_of(
            shown.batch, script.task.form
        )
    else:
        source = source_of([script.task.step], [shown.target.outcome.expression])
    lines += _checked(source, shown.check, judgement, script, timeout)
    files = {SCRIPT: encoded("".join(line.rstrip("\n") + "\n" for line in lines if line))}
    if script.large_arrays:
        np.savez_compressed(buffer := io.BytesIO(), **script.large_arrays)
        files[DATA_FILE] = buffer.getvalue()
    return files


def _one_of(batch: Batch, form: Form) -> str:
    """Source that gives one call of a batch the names that its outputs and inputs would have alone."""
    before = [given for step in batch.steps[: batch.index] for given in step.call.arrays]
    own = batch.steps[batch.index].call.arrays
    if form != "output":
        start = sum(given.differentiable for given in before)
        return f"grads = grads[{start}:{start + sum(given.differentiable for given in own)}]\n"
    renamed = [
        f"x{index} = x{len(before) + index}; "
        for index in range(len(own))
        if before and batch.outcome.changed
    ]
    return f"{''.join(renamed)}result = result[{batch.index}]\n"


def _variable(form: Form) -> str:
    return "result" if form == "output" else "grads"


def _guarded(source: str, form: Form, *handlers: str) -> list[str]:
    """The program in a `try`. Its definitions stay at the top level, where MindSpore's parser can read them."""
    definitions = [
        node for node in ast.parse(source).body if isinstance(node, (ast.FunctionDef, ast.ClassDef))
    ]
    lines, end = source.splitlines(), definitions[-1].end_lineno
    lines[-1] += f"; read({_variable(form)})"
    return [*lines[:end], "try:", *(f"    {line}" for line in lines[end:]), *handlers]


def _checked(source: str, check: Check, judgement: Judgement, script: Script, timeout: float) -> list[str]:
    """The program and its test. Errors are asserted here, in the same way for every check."""
    form = script.task.form
    shown = f"print(read({_variable(form)}))"
    if judgement.verdict == "timeout":
        return [f"faulthandler.dump_traceback_later({timeout:g}, exit=True)", source, shown]
    if judgement.verdict == "crash":
        return _guarded(source, form, "except Exception as error: print('no crash, only', repr(error))")
    mismatch = judgement.mismatches[0]
    if mismatch.kind == "raises":
        return [source, shown]
    if mismatch.kind == "accepts":
        rejected = "except Exception as error: print('rejected:', repr(error))"
        accepted = "else: raise SystemExit(f'accepted, and returned {read(result)}')"
        return _guarded(source, form, rejected, accepted)
    if mismatch.kind == "message":
        declared = mismatch.expected
        parts = [part for part in declared.message.strip().split("...") if part]
        test = f"type(error).__name__ == {declared.type!r} and all(part in str(error) for part in {parts!r})"
        return _guarded(source, form, f"except Exception as error: assert {test}, repr(error)")
    return [source, *check.assertion(mismatch, script)]
