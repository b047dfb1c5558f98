"""Steps as a program. A worker runs it, and so does a script for which no plainer form shows the bug.

A program follows the backend's preamble. It finds its tensors under the names in `Program.inputs`,
defines the function `f`, and leaves its outputs in `result`, its gradients in `grads`, or both.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from difftest._data.arrays import Array
from difftest._data.calls import Call, is_in_place, is_layer, is_optimizer, statistics
from difftest._data.errors import Unsupported
from difftest._data.steps import Step
from difftest._data.trees import arrays_in, subscript
from difftest._source.literals import literal, tuple_of
from difftest._source.own_modules import import_lines, own_names, with_own_modules
from difftest._source.spelling import NUMBER, input_names, statements
from difftest.adapter import Adapter, Gradient


@dataclass(frozen=True)
class Program:
    source: str
    inputs: dict[str, Array]


def build(steps: Sequence[Step], expressions: Sequence[str], adapter: Adapter, mode: str) -> Program:
    """The program for the steps. Several share one function, whose result then has an entry for each."""
    first, adapter = steps[0], informed(adapter, steps)
    inputs = dict(zip(input_names(), (given for step in steps for given in step.call.arrays)))
    lines = preliminaries(steps, adapter)
    if is_optimizer(first.call.op):
        return _joined([*lines, *_training(first, expressions[0], adapter)], inputs)
    state: dict[str, str] = {}
    if is_layer(first.call.op):
        state = layer_state(first, adapter, expressions[0], inputs)
        training = first.call.kwargs.get("training", True)
        dtype = next((inputs[name].dtype for name in state.values()), first.call.dtype)
        lines += [f"layer = {expressions[0]}", adapter.prepare_layer(state, training, dtype)]
        passed = (adapter.layer_input(expressions[0], name, given.dtype) for name, given in inputs.items())
        arguments = literal(list(first.call.args), passed, adapter.dtype_source)
        expressions = [f"layer({arguments[1:-1]})"]
    params = [name for name in inputs if name not in state.values()]
    lines.append(_define(steps, expressions, params + [NUMBER] * bool(first.call.again)))

    if first.form != "output":
        supply = (cotangent for step in steps for _, cotangent in step.cotangents)
        cotangents = {f"w{index}": cotangent for index, cotangent in enumerate(supply)}
        wrt = [name for name in params if inputs[name].differentiable]
        weights = [attribute for attribute, name in state.items() if inputs[name].differentiable]
        tangents = {f"t{index}": tangent for index, tangent in enumerate(first.tangents)}
        gradient = Gradient(params, wrt, weights, list(cotangents), first.with_output, list(tangents))
        if first.exact:
            lines.append(adapter.exact(params, gradient))
        elif first.form == "grad":
            lines.append(adapter.grad(gradient, mode))
        elif first.form == "gradgrad" and mode != "eager":
            lines.append(adapter.compiled_gradgrad(gradient, mode))
        else:
            lines.append(getattr(adapter, first.form)(gradient))
        if weights:
            lines.append(_in_given_shapes([*wrt, *(state[attribute] for attribute in weights)], dtype))
        inputs.update(tangents if first.form == "jvp" else {**cotangents, **tangents})
    elif first.exact:
        lines.append(adapter.exact(params, None))
    elif first.call.dynamic:
        rounds = _add_rounds(first.call, params, inputs)
        dtypes = [given.dtype for given in first.call.arrays]
        lines.append(adapter.dynamic(list(zip(first.call.dynamic.shapes, dtypes)), mode))
        lines.append("result = " + tuple_of([f"run({', '.join(names)})" for names in rounds]))
    elif first.call.again:
        rounds = _add_rounds(first.call, params, inputs)
        numbers = [first.call.again.value, *first.call.again.then]
        runs = [f"run({', '.join([*names, literal(k, iter(()), str)])})" for names, k in zip(rounds, numbers)]
        lines += [adapter.again(mode), f"result = {tuple_of(runs)}"]
    elif first.call.overlaps_later:
        apart = list(islice(input_names(len(inputs)), len(params)))
        inputs.update(zip(apart, first.call.parts()[0].arrays))
        runs = [f"run({', '.join(names)})" for names in (apart, params)]
        lines += [adapter.again(mode), f"result = {tuple_of(runs)}"]
    else:
        function = "f"
        if first.call.vmap:
            function = "mapped"
            axes = [step.call.vmap for step in steps if step.call.vmap]
            out_axes = tuple(vmap.out_axes for vmap in axes) if len(axes) > 1 else axes[0].out_axes
            in_axes = tuple(axis for vmap in axes for axis in vmap.in_axes)
            lines.append(adapter.vmap(params, in_axes, out_axes))
        lines += [adapter.compile(function, mode), f"result = run({', '.join(params)})"]
        attributes = zip(state, first.call.kwargs.get("state", ()))
        if buffers := [attribute for attribute, key in attributes if key in statistics(first.call)]:
            lines.append(f"result = (result, {', '.join(buffers)})")
    return _joined(lines, inputs)


def informed(adapter: Adapter, steps: Sequence[Step]) -> Adapter:
    """A copy of the adapter that knows the user's modules which the steps call, and the call's autocast region."""
    spelled, autocast = [*steps, *steps[0].inner], steps[0].call.autocast
    if autocast and not adapter.has_autocast:
        raise Unsupported("the backend has no autocast regions", lacks="mode")
    told = with_own_modules(adapter, (name[0] for step in spelled for name in own_names(step, adapter)))
    told.settings = {**told.settings, "autocast": autocast}
    return told


def preliminaries(steps: Sequence[Step], adapter: Adapter) -> list[str]:
    """A function case's definition, the imports of the user's modules, and what else precedes the call."""
    first = steps[0]
    # The spelling "op" runs a function case as it is written, on a backend that has no `torch`.
    lines = [adapter.torch_module, first.function] if first.function and first.spelling in ("", "op") else []
    lines += dict.fromkeys(import_lines(step, adapter) for step in (*steps, *first.inner))
    if first.fill:
        lines.append(f"{filling(first.fill)}  # glibc now fills new memory with the byte {first.fill:#x}")
    return [*lines, adapter.seed()] if first.seeded else lines


def filling(byte: int) -> str:
    """Source that sets glibc's M_PERTURB, which takes the byte's complement. A byte of 0 turns it off."""
    return f"import ctypes\nctypes.CDLL(None).mallopt(-6, {byte and byte ^ 0xFF})"


def _add_rounds(call: Call, params: list[str], inputs: dict[str, Array]) -> list[list[str]]:
    """The names of each round's tensors. A later round adds its own to `inputs`, since the call may write to them."""
    rounds = [params]
    for part in call.parts()[1:]:
        rounds.append(list(islice(input_names(len(inputs)), len(part.arrays))))
        inputs.update(zip(rounds[-1], part.arrays))
    return rounds


def _joined(lines: list[str], inputs: dict[str, Array]) -> Program:
    return Program("\n".join(filter(None, lines)) + "\n", inputs)


def _training(step: Step, constructor: str, adapter: Adapter) -> list[str]:
    if adapter.models is None:
        raise Unsupported("the backend has no optimizers")
    (start, gradients), names = step.call.args, input_names()
    # The optimizer gets copies, since it updates the parameters, and may use the gradients as scratch space.
    given = zip(step.call.arrays, names)
    copies = [(name, f"tensor(to_numpy({name}).copy(), {array.dtype!r})") for array, name in given]
    copied_gradients = (value for _, value in copies[len(start) :])
    parameters = ", ".join(
        adapter.models.parameter.format(value=value, name=name) for name, value in copies[: len(start)]
    )
    return [
        adapter.models.update.rstrip(),
        f"parameters = [{parameters}]",
        f"optimizer = {constructor}",
        f"for grads in {literal(list(gradients), copied_gradients, adapter.dtype_source)}: update(optimizer, parameters, grads)",
        "result, grads = tuple(parameters), None",
    ]


def layer_state(step: Step, adapter: Adapter, constructor: str, inputs: dict[str, Array]) -> dict[str, str]:
    """The name of the tensor that goes into each of the layer's attributes."""
    state = step.call.kwargs.get("state", {})
    names = list(inputs)[len(arrays_in(step.call.args)) :]
    return {adapter.layer_attribute(constructor, key): name for key, name in zip(state, names)}


def _in_given_shapes(names: list[str], dtype: str) -> str:
    """Source that gives each gradient its input's shape, since a backend may keep a weight in a shape of its own."""
    # The gradient is reshaped in NumPy, because on MindSpore 2.5 a view of a graph's output can be misread.
    kept = "'bfloat16'" if dtype == "bfloat16" else "to_numpy(g).dtype.name"
    return (
        "def shaped(g, like):\n"
        f"    return g if g is None or g.shape == like.shape else tensor(to_numpy(g).reshape(like.shape), {kept})\n"
        f"grads = list(map(shaped, grads, [{', '.join(names)}]))"
    )


def _define(steps: Sequence[Step], expressions: Sequence[str], params: list[str]) -> str:
    differentiated = steps[0].form != "output"
    body, returned = [], []
    for index, (step, expression) in enumerate(zip(steps, expressions)):
        *before, value = statements(expression)
        # Autograd refuses a write to a leaf, so it is copied. Calls that write are not batched, so inputs start at x0.
        body += [f"x{place} = x{place} * 1" for place in written_inputs(step.call) if differentiated]
        body += before
        paths = [path for path, _ in step.cotangents]
        if not differentiated or (paths == [()] and not step.through):
            returned.append(value)
        elif step.through:
            body += [f"y = {value}", f"y{index} = {step.through}"]
            returned += [f"y{index}{subscript(path)}" for path in paths]
        else:
            body.append(f"y{index} = {value}")
            returned += [f"y{index}{subscript(path)}" for path in paths]
    body.append(f"return {tuple_of(returned) if differentiated or len(steps) > 1 else returned[0]}")
    return "\n    ".join([f"def f({', '.join(params)}):", *body])


def written_inputs(call: Call) -> list[int]:
    """The places of the inputs that the call may write to. Through a view, a program may write to any that has a gradient."""
    if any(is_in_place(step.op) for step in call.steps):
        return [place for place, given in enumerate(call.arrays) if given.differentiable]
    return [0] if is_in_place(call.op) else []
