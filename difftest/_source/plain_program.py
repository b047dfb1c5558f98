"""A step as the backend's users would write it. The call is the worker's own, and only what is around it is plainer."""

from __future__ import annotations

import contextlib
import keyword
import re
import string
import textwrap
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from difftest._data.arrays import Array
from difftest._data.calls import ALIAS, Ref, is_layer, is_optimizer, statistics
from difftest._data.case import bind
from difftest._data.script_kit import Derivative
from difftest._data.steps import Step
from difftest._data.trees import leaves, map_arrays, subscript
from difftest._source.formatting import remark
from difftest._source.literals import literal
from difftest._source.program import informed, layer_state, preliminaries, written_inputs
from difftest._source.rewriting import substituted, with_one_call
from difftest._source.spelling import input_names, statements
from difftest.adapter import Adapter


@dataclass
class PlainProgram:
    """It has the worker's names for its tensors, as `Program` does."""

    lines: list[str]
    inputs: dict[str, Array]
    unnamed: list[str] = field(default_factory=list)  # inputs that are made where they are used
    # What stands here for a value that the worker's program leaves, such as `gradient` for `grads[1]`.
    aliases: dict[str, str] = field(default_factory=dict)


def plain_program(
    step: Step, expression: str, adapter: Adapter, mode: str, watched: int | None = None
) -> PlainProgram | None:
    """None where the backend has no plainer form. `watched` is the place of the one gradient that matters."""
    if not step.call.is_plain or (step.form == "gradgrad" and mode != "eager"):
        return None
    adapter, call = informed(adapter, [step]), step.call
    program = PlainProgram(preliminaries([step], adapter), dict(zip(input_names(), call.arrays)))
    if is_optimizer(call.op):
        return _training(program, step, expression, adapter)
    state = layer_state(step, adapter, expression, program.inputs) if is_layer(call.op) else {}
    if is_layer(call.op):
        expression = _layer(program, step, expression, adapter, state)
    parameters = [name for name in program.inputs if name not in state.values()]
    *body, value = statements(with_one_call(expression))
    if step.form != "output":
        function = _function(program, parameters, _differentiated(step, body, value), adapter, mode)
        return _derivative(program, step, function, parameters, state, adapter, watched)
    # An operator such as `+=` may bind its name anew, which would hide what it does to the tensor itself.
    if _is_wrapped(adapter, mode) or any(re.match(r"x\d+ \S+= ", line) for line in body):
        function = _function(program, parameters, [*body, f"return {value}"], adapter, mode)
        body, value = [], f"{function}({', '.join(parameters)})"
    program.lines += [*body, f"result = {value}"]
    attributes = zip(state, call.kwargs.get("state", ()))
    if buffers := [attribute for attribute, key in attributes if key in statistics(call)]:
        program.aliases = {f"result[{index}]": name for index, name in enumerate(["result", *buffers])}
    return program


def _layer(
    program: PlainProgram, step: Step, constructor: str, adapter: Adapter, state: dict[str, str]
) -> str:
    """Adds the lines that make the layer, and returns its call."""
    call, inputs = step.call, program.inputs
    settings = (
        state,
        call.kwargs.get("training", True),
        next((inputs[x].dtype for x in state.values()), call.dtype),
    )
    prepared = adapter.scripts.prepare_layer(constructor, *settings)
    program.lines += [
        f"layer = {constructor}",
        adapter.prepare_layer(*settings) if prepared is None else prepared,
    ]
    program.unnamed += state.values() if prepared is not None else ()
    passed = (adapter.layer_input(constructor, name, given.dtype) for name, given in inputs.items())
    return f"layer({literal(list(call.args), passed, adapter.dtype_source)[1:-1]})"


def _training(program: PlainProgram, step: Step, constructor: str, adapter: Adapter) -> PlainProgram | None:
    assert adapter.models
    supply = input_names()
    start, steps = map_arrays(lambda _: next(supply), step.call.args)
    weights = _numbered("weight", len(start))
    updates = [adapter.scripts.step(weights, gradients) for gradients in steps]
    if not all(updates):
        return None
    made = (adapter.models.parameter.format(value=value, name=name) for name, value in zip(weights, start))
    program.lines += [f"{name} = {source}" for name, source in zip(weights, made)]
    program.lines += [
        f"optimizer = {constructor.replace('list(parameters)', f'[{_listed(weights)}]')}",
        *updates,
    ]
    program.unnamed = list(program.inputs)
    program.aliases = {f"result[{index}]": name for index, name in enumerate(weights)}
    return program


def _differentiated(step: Step, body: list[str], value: str) -> list[str]:
    """The body of the function whose derivative is taken. It returns the outputs that have a cotangent."""
    why = remark("a leaf must not be written to")
    body = [*(line for at in written_inputs(step.call) for line in (why, f"x{at} = x{at} * 1")), *body]
    paths = [path for path, _ in step.cotangents]
    if step.through:
        body, value = [*body, f"outputs = {value}"], substituted(step.through, {"y": "outputs"})
    if len(paths) > 1:
        body, value = [*body, f"outputs = {value}"], "outputs"
    value = f"({value})" if paths != [()] and not value.isidentifier() and value[-1] not in ")]" else value
    return [*body, f"return {_listed([value + subscript(path) for path in paths])}"]


def _function(
    program: PlainProgram, parameters: list[str], body: list[str], adapter: Adapter, mode: Any
) -> str:
    """Adds the definition of a function that runs in the mode, and returns what to call."""
    listed, text = _listed(parameters), "\n".join(body)
    direct = re.fullmatch(rf"return ((?!x\d)[\w.]+)\({listed}\)", text)
    if direct and not _is_wrapped(adapter, mode):
        return direct[1]
    if net := adapter.scripts.nets.get(mode):
        program.lines.append(net.format(parameters=listed, body=textwrap.indent(text, " " * 8)))
        return "Net()"
    program.lines.append(f"def f({listed}):\n{textwrap.indent(text, ' ' * 4)}")
    if not _is_wrapped(adapter, mode):
        return "f"
    program.lines.append(adapter.compile("f", mode))
    return "run"


def _is_wrapped(adapter: Adapter, mode: str) -> bool:
    return mode != "eager" or bool(adapter.settings["autocast"])


def _derivative(
    program: PlainProgram,
    step: Step,
    function: str,
    parameters: list[str],
    state: dict[str, str],
    adapter: Adapter,
    watched: int | None,
) -> PlainProgram | None:
    inputs, is_forward = program.inputs, step.form == "jvp"
    wrt = [name for name in parameters if inputs[name].differentiable]
    every = wrt + [attribute for attribute, name in state.items() if inputs[name].differentiable]
    wanted = every if watched is None or is_forward else [every[watched]]
    weights = [cotangent for _, cotangent in step.cotangents]
    are_ones = all((given.values == 1).all() and not given.layout for given in (*weights, *step.tangents))
    cotangents = {} if are_ones or is_forward else {f"w{at}": given for at, given in enumerate(weights)}
    tangents = (
        {} if are_ones and not is_forward else {f"t{at}": given for at, given in enumerate(step.tangents)}
    )
    is_single = len(weights if is_forward else wanted) == 1
    variable = ("derivative" if is_forward else "gradient") + "s" * (not is_single)
    names = function, parameters, len(weights), wrt, wanted, list(cotangents), list(tangents), variable
    if not (source := adapter.scripts.derivative(Derivative(step.form, *names))):
        return None
    program.lines.append(source)
    inputs.update({**cotangents, **tangents})
    program.aliases = {f"grads[{watched or 0}]" if is_single else "grads": variable}
    return program


def _listed(names: list[str]) -> str:
    return ", ".join(names)


def _numbered(noun: str, count: int) -> list[str]:
    return [noun] if count == 1 else [f"{noun}_{index}" for index in range(count)]


def readable_names(step: Step, inputs: Collection[str], taken: Collection[str]) -> dict[str, str]:
    """For the worker's names, such as `x1` and `w0`, the op's own names of its parameters or else plain ones."""
    call = step.call
    supply = input_names()
    args, named = map_arrays(lambda _: Ref(next(supply)), (call.args, call.kwargs))
    with contextlib.suppress(TypeError):
        named = bind(step.params, args, named) if step.params and not is_layer(call.op) else named
    wishes: dict[str, str] = {}
    for name, value in named.get("state", named).items():
        refs = [leaf.name for _, leaf in leaves(value) if isinstance(leaf, Ref) and leaf.name not in wishes]
        wishes.update(zip(refs, _numbered(re.sub(r"\W", "_", "x" if name == "input" else name), len(refs))))
    others = [name for name in inputs if name.startswith("x") and name not in wishes]
    wishes.update(zip(others, ["x"] if others == ["x0"] else string.ascii_lowercase[:5] * (len(others) <= 5)))
    for letter, noun in (("w", "cotangent"), ("t", "tangent")):
        own = [name for name in inputs if name.startswith(letter)]
        wishes.update(zip(own, _numbered(noun, len(own))))
    for index, inner in enumerate(call.steps):
        wishes[f"v{index}"] = (
            "alias" if inner.op == ALIAS else f"{inner.op.rpartition('.')[2].strip('_')}_out"
        )
    wishes |= {"f": "forward", "op": call.op.rpartition(".")[2]} if step.function else {"f": "forward"}
    names: dict[str, str] = {}
    for old, new in wishes.items():
        new += "_value" * (new in ("min", "max"))  # These would hide Python's own.
        new += f"_{old[1:]}" * (new in names.values())
        if new.isidentifier() and not keyword.iskeyword(new) and new not in taken and new[0] != "_":
            names[old] = new
    return names
