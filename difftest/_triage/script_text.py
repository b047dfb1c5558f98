"""The text of a finding's script, in one style and with some of its worker's settings."""

import ast
import builtins
import io
import re
import symtable
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np

from difftest._checks.assertions import Observed, Script, due_answer
from difftest._checks.comparison import Comparison
from difftest._checks.judgement import Judgement
from difftest._checks.sides import Answer, Side
from difftest._data import syntax
from difftest._data.arrays import Array
from difftest._data.calls import is_layer
from difftest._data.files import encoded
from difftest._data.outcomes import Batch, Mode, Outcome, Target
from difftest._data.steps import Form
from difftest._data.trees import arrays_in
from difftest._source.array_source import FEW, list_source
from difftest._source.formatting import formatted, remark
from difftest._source.literals import tensor_lines
from difftest._source.own_modules import for_a_script
from difftest._source.plain_program import PlainProgram, plain_program, readable_names
from difftest._source.program import build
from difftest._source.rewriting import inlined, names_in, substituted, with_plain_tensors, without_alias
from difftest._source.scripts import DATA_FILE, LOAD_DATA, SCRIPT, opening

# To print a tensor is not the same as to read it: that works on some which cannot be read, and fails on some which can.
_READ = """\
def read(value):
    if isinstance(value, (tuple, list, dict)):
        return [read(item) for item in (value.values() if isinstance(value, dict) else value)]
    is_tensor = hasattr(value, "dtype") and not isinstance(value, (np.ndarray, np.generic))
    return to_numpy(value) if is_tensor else value
"""
_REPEATS = 200
_ENDINGS = {"crash": "kills the process", "timeout": "never returns"}
_RESULT = re.compile(
    r"(?m)^ *(?:_, |\[|result, )?(?:result|grads|gradients?|derivatives?)\]? = |^optimizer[.(]"
)


class Style(Enum):
    """Plainest first."""

    CONSTRUCTOR = "only the making of a layer, for an error that it raises"
    PLAIN = "as the framework's users write"
    WORKERS_PROGRAM = "the worker's program, on tensors that are made plainly"
    WORKERS = "all as the worker ran it"


@dataclass(frozen=True)
class Text:
    code: str  # without its heading
    large_arrays: Mapping[str, Any]
    observed: Observed | None

    def files(self, heading: str) -> dict[str, bytes]:
        files = {SCRIPT: encoded(heading + self.code)}
        if self.large_arrays:
            np.savez_compressed(buffer := io.BytesIO(), **self.large_arrays)
            files[DATA_FILE] = buffer.getvalue()
        return files


class Writer:
    def __init__(
        self, side: Side, shown: Comparison, judgement: Judgement, hang_seconds: float, repeats: bool
    ) -> None:
        self.repeats = repeats and shown.task.call.written is None
        self.side, self.shown, self.judgement, self.hang_seconds = side, shown, judgement, hang_seconds
        self.adapter, self.first = side.adapter, next(iter(judgement.mismatches), None)

    def text(self, style: Style, mode: Mode, omitted: Iterable[str]) -> Text | None:
        """None if the backend has no such style for the call."""
        shown, top = self.shown, self._opening(mode, omitted)
        if style is Style.CONSTRUCTOR:
            return self._constructor(top)
        script = Script(
            self.adapter, shown.target.task, shown.target.outcome, shown.expected.outcome, shown.reference
        )
        program = self._program(shown.target, style, mode, shown.batch)
        if program is None:
            return None
        # A gradient's program makes the call itself.
        differentiated = {answer.task.call.digest for answer in shown.earlier if answer.task.form != "output"}
        blocks = [
            self._earlier(answer, style, mode, script)
            for answer in shown.earlier
            if answer.outcome.expression
            if style is not Style.PLAIN
            or answer.task.form != "output"
            or answer.task.call.digest not in differentiated
        ]
        checked = self._checked(program, script, style)
        if blocks:
            blocks[0] = (
                f"# The bug shows only after {'this call' if len(blocks) == 1 else 'these calls'}.\n{blocks[0]}"
            )
        if self.repeats:
            checked = _within(f"{remark('one call may be right')}\nfor _ in range({_REPEATS}):", checked, [])
        observed = script.observed.source if script.observed else "None"
        # The observed expression rides along as a last line, so that it gets the same names as the rest.
        *lines, observed = self._finished(
            f"{checked}\n{observed}", program, shown.target, style, script
        ).split("\n")
        work = "\n\n".join([*blocks, "\n".join(lines)])
        parts = [
            top,
            _READ * (style is Style.WORKERS and "read(" in work),
            LOAD_DATA * bool(script.large_arrays),
            work,
        ]
        # An import of a plugin's may be there only for its effect.
        code = formatted("\n\n".join(filter(None, parts)), prune=style is not Style.WORKERS)
        return Text(code, script.large_arrays, script.observed and script.observed._replace(source=observed))

    def _opening(self, mode: Mode, omitted: Iterable[str] = ()) -> str:
        target = Target(self.side.name, self.side.device, mode)
        return opening(self.adapter, self.side.info, target, self.shown.check.name, omitted)

    def _constructor(self, top: str) -> Text | None:
        task, outcome = self.shown.target.task, self.shown.target.outcome
        if not (is_layer(task.call.op) and self.first and self.first.kind == "raises") or self.shown.earlier:
            return None
        line = for_a_script(outcome.expression, [task.step], self.adapter)
        return Text(formatted(f"{top}\n\n{remark(_what_happens(outcome))}\n{line}", prune=True), {}, None)

    def _program(
        self, answer: Answer, style: Style, mode: Mode, batch: Batch | None = None
    ) -> PlainProgram | None:
        step, expression = answer.task.step, answer.outcome.expression
        if style is Style.PLAIN:
            first = self.first if answer is self.shown.target else None
            watched = first.path[0] if first and first.subject == "grads" and first.path else None
            is_possible = self.adapter.scripts.tensor and not batch
            return plain_program(step, expression, self.adapter, mode, watched) if is_possible else None
        steps, expressions = (batch.steps, batch.expressions) if batch else ((step,), (expression,))
        program = build(steps, expressions, self.adapter, mode)
        lines = [without_alias(program.source).rstrip(), _one_of(batch, step.form) if batch else ""]
        return PlainProgram(lines, program.inputs)

    def _earlier(self, answer: Answer, style: Style, mode: Mode, script: Script) -> str:
        program = self._program(answer, style, mode)
        if program is None:
            style = Style.WORKERS_PROGRAM
            program = self._program(answer, style, mode)
        assert program
        variable = _variable(program, answer.task.form)
        source = "\n".join(filter(None, program.lines))
        reading = [f"read({variable})" if style is Style.WORKERS else f"print({variable})"]
        if answer.outcome.ok:
            source = "\n".join([source, *reading])
        else:
            source = "import contextlib\n" + _within("with contextlib.suppress(Exception):", source, reading)
        return self._finished(source, program, answer, style, script)

    def _checked(self, program: PlainProgram, script: Script, style: Style) -> str:
        """The program and its test. Errors are asserted here, in the same way for every check."""
        verdict, first, variable = self.judgement.verdict, self.first, _variable(program, script.task.form)
        source = "\n".join(filter(None, program.lines))
        reading = [f"print(read({variable}))" if style is Style.WORKERS else f"print({variable})"]
        if first and first.kind not in ("raises", "accepts", "message"):
            assertion = self.shown.check.assertion(first, script)
            # A difference that did not come again has left no wrong value to show.
            gives = script.gives * (self.shown.judgement is self.judgement)
            return "\n".join([_remarked(source, gives), *assertion])
        source = _remarked(source, _ENDINGS.get(verdict) or _what_happens(script.outcome))
        if first and first.kind == "message":
            declared = first.expected
            pattern = ".*".join(
                re.sub(r"([][().*+?^$|\\{}])", r"\\\1", part)
                for part in declared.message.strip().split("...")
            )
            error = declared.type if declared.type in vars(builtins) else "Exception"
            source = _within(f"with np.testing.assert_raises_regex({error}, {pattern!r}):", source, reading)
        elif script.expected.status == "raised" and script.task.form == "output":
            why = remark(f"{script.reference} raises {script.expected.error_type}")
            source = _within(f"{why}\nwith np.testing.assert_raises(Exception):", source, reading)
        else:
            source = "\n".join([source, *(reading if style is Style.WORKERS else due_answer(script))])
        if verdict == "timeout":
            watchdog = f"faulthandler.dump_traceback_later({self.hang_seconds:g}, exit=True)"
            source = "\n".join(
                ["import faulthandler", remark("ends the script if it hangs"), watchdog, source]
            )
        return source

    def _finished(
        self, source: str, program: PlainProgram, answer: Answer, style: Style, script: Script
    ) -> str:
        """The source after the making of its tensors, and with the names and spellings of the style."""
        step, inputs = answer.task.step, program.inputs
        steps = self.shown.batch.steps if self.shown.batch and answer is self.shown.target else [step]
        made = tensor_lines(inputs, lambda name: f"values[{name!r}]", self.adapter.broadcast)
        made = [self._with_values(line, inputs, style, script) for line in made]
        sources = dict(line.split(" = ", 1) for line in made if line.partition(" = ")[0] in program.unnamed)
        made = [line for line in made if line.partition(" = ")[0] not in sources]
        source = _without_unread_result(substituted(source, program.aliases | sources))
        source = "\n".join([*made, source])
        if style is not Style.WORKERS:
            dtypes = {given.dtype for given in arrays_in((list(inputs.values()), answer.outcome.value))}
            source = with_plain_tensors(source, self.adapter, "bfloat16" in dtypes)
        if style is not Style.WORKERS and len(steps) == 1:
            tree = syntax.parse(source)
            # A function case's own names are local to it.
            tree.body = [node for node in tree.body if getattr(node, "name", "") != "op"]
            taken = {*names_in(tree), *vars(builtins), *self._names_of_the_opening}
            source = substituted(source, readable_names(step, inputs, taken))
        return for_a_script(source, steps, self.adapter)

    @cached_property
    def _names_of_the_opening(self) -> set[str]:
        top = self._opening(self.shown.target.mode)
        return set(symtable.symtable(f"{top}\n{LOAD_DATA}", SCRIPT, "exec").get_identifiers())

    def _with_values(self, line: str, inputs: Mapping[str, Array], style: Style, script: Script) -> str:
        """The line that makes a tensor, with source for its values. A small array's layout is computed here."""
        arrays = {name: given.values for name, given in inputs.items()}
        is_plain = style is not Style.WORKERS and bool(self.adapter.scripts.tensor)

        def tensor(values: str, dtype: str) -> str:
            computed = eval(values, {"np": np, "values": arrays})
            if computed.size <= 4 * FEW or re.fullmatch(r"values\['\w+'\]", values):
                values = script.values(computed) if is_plain else script.array(computed)
            else:
                values = substituted(
                    values,
                    {
                        f"values[{name!r}]": script.array(arrays[name])
                        for name in arrays
                        if repr(name) in values
                    },
                )
            return f"tensor({values}, {dtype})"

        return inlined(line, "tensor", tensor)


def _what_happens(outcome: Outcome) -> str:
    if isinstance(value := outcome.value, Array):
        return (
            f"gives {list_source(value.values)}"
            if 0 < value.size <= FEW
            else f"gives the shape {value.shape}"
        )
    return f"raises {outcome.error_type}" if outcome.error_type else "raises nothing" * outcome.ok


def _variable(program: PlainProgram, form: Form) -> str:
    """What holds the call's answer. A plain program may take only one of the gradients."""
    return "result" if form == "output" else next(iter(program.aliases), "grads")


def _one_of(batch: Batch, form: Form) -> str:
    """Source that gives one call of a batch the names that its outputs and inputs would have alone."""
    before = [given for step in batch.steps[: batch.index] for given in step.call.arrays]
    own = batch.steps[batch.index].call.arrays
    if form != "output":
        start = sum(given.differentiable for given in before)
        return f"grads = grads[{start}:{start + sum(given.differentiable for given in own)}]"
    renamed = [
        f"x{index} = x{len(before) + index}" for index in range(len(own)) if before and batch.outcome.changed
    ]
    return "\n".join([*renamed, f"result = result[{batch.index}]"])


def _remarked(source: str, text: str) -> str:
    """The source with a remark on the last statement that computes."""
    starts = [
        match.start()
        for match in _RESULT.finditer(source)
        if not re.match(r"result = \w+$", source[match.start() :].partition("\n")[0])
    ]
    if not text:
        return source
    lines = source.split("\n")
    place = source.count("\n", 0, starts[-1]) if starts else max(len(lines) - 2, 0)
    indent = lines[place][: len(lines[place]) - len(lines[place].lstrip())]
    return "\n".join([*lines[:place], indent + remark(text), *lines[place:]])


def _within(header: str, source: str, last: list[str]) -> str:
    """The program in a `with`. Its definitions stay at the top level, where MindSpore's parser can read them."""
    outside = (ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)
    end = max(
        (node.end_lineno or 0 for node in syntax.parse(source).body if isinstance(node, outside)), default=0
    )
    lines = source.split("\n")
    return "\n".join([*lines[:end], header, textwrap.indent("\n".join([*lines[end:], *last]), "    ")])


def _without_unread_result(source: str) -> str:
    """Drops the name `result` where it is printed at once, or never read."""
    source = re.sub(r"(?m)^( *)result = (.*)\n *print\(result\)$", r"\1print(\2)", source)
    if any(
        isinstance(node, ast.Name) and node.id == "result" and isinstance(node.ctx, ast.Load)
        for node in ast.walk(syntax.parse(source))
    ):
        return source
    return re.sub(r"(?m)^result = (\w+\n)?", "", source)
