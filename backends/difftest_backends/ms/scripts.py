"""How MindSpore's users make tensors and take derivatives, for scripts."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import ClassVar

from difftest.adapter import Derivative, Mode, ScriptKit
from difftest_backends.ms.layers import retyping

# Only these layers behave otherwise in training.
_HAS_MODES = re.compile(r"(?i)(batch|instance)norm|dropout|rrelu|attention|transformer|\b(rnn|lstm|gru)\(")
_NET = "class Net(ms.nn.Cell):\n    def construct(self, {parameters}):\n{body}"


def ms_dtype(dtype: str) -> str:
    return "ms.bool_" if dtype == "bool" else f"ms.{dtype}"


def _bare_or_tuple(items: Sequence[object]) -> str:
    return str(items[0]) if len(items) == 1 else f"({', '.join(map(str, items))})"


class MindSporeScripts(ScriptKit):
    mode_names: ClassVar[Mapping[Mode, str]] = {
        "eager": "PyNative mode",
        "graph": "graph mode",
        "lax": "graph mode with LAX syntax",
        "pijit": "PI-JIT",
    }
    tensor = "ms.Tensor({values}, {dtype})"
    to_numpy = "{}.asnumpy()"
    nets: ClassVar[Mapping[Mode, str]] = {"graph": _NET, "lax": _NET}
    select_mode = "ms.set_context(mode={})"
    mode_import = "import mindspore as ms"
    mode_constants: ClassVar[Mapping[Mode, str]] = {
        "eager": "ms.PYNATIVE_MODE",
        "graph": "ms.GRAPH_MODE",
        "lax": "ms.GRAPH_MODE",
        "pijit": "ms.PYNATIVE_MODE",
    }
    set_training = "set_train"

    def derivative(self, derivative: Derivative) -> str:
        function, inputs = derivative.function, ", ".join(derivative.inputs)
        if derivative.form == "jvp":
            given = dict(zip(derivative.wrt, derivative.tangents))
            # `ms.jvp` wants a tangent for every input, an index's too.
            tangents = [given.get(name, f"ms.ops.zeros_like({name})") for name in derivative.inputs]
            arguments = ", ".join(map(_bare_or_tuple, (derivative.inputs, tangents)))
            return f"_, {derivative.variable} = ms.jvp({function}, {arguments})"
        if derivative.cotangents:
            return self._with_cotangents(derivative)
        if derivative.form == "gradgrad":
            function = self._grad(function, derivative.inputs, derivative.wrt)
        value = f"{self._grad(function, derivative.inputs, derivative.wanted)}({inputs})"
        if len({name in derivative.inputs for name in derivative.wanted}) == 1:
            return f"{derivative.variable} = {value}"
        first = "of_inputs" if len(derivative.wrt) == 1 else "*of_inputs"
        last = "of_weights" if len(derivative.wanted) - len(derivative.wrt) == 1 else "*of_weights"
        return f"of_inputs, of_weights = {value}\n{derivative.variable} = [{first}, {last}]"

    def _grad(self, function: str, inputs: list[str], wanted: list[str]) -> str:
        positions = [inputs.index(name) for name in wanted if name in inputs]
        weights = [name for name in wanted if name not in inputs]
        options = [f"grad_position={_bare_or_tuple(positions) if positions else None}"] * (positions != [0])
        options += [f"weights={_bare_or_tuple(weights)}"] if weights else []
        return f"ms.grad({', '.join([function, *options])})"

    def _with_cotangents(self, derivative: Derivative) -> str:
        [wanted, *more] = derivative.wanted
        if derivative.form != "grad" or more:
            return ""
        arguments = ", ".join([*derivative.inputs, _bare_or_tuple(derivative.cotangents)])
        option, function, place = "get_by_list", f"{derivative.function}, ms.ParameterTuple([{wanted}])", 0
        if wanted in derivative.inputs:
            option, function, place = "get_all", derivative.function, derivative.inputs.index(wanted)
        return (
            f"grad = ms.ops.GradOperation({option}=True, sens_param=True)\n"
            f"{derivative.variable} = grad({function})({arguments})[{place}]"
        )

    def prepare_layer(
        self, constructor: str, state: Mapping[str, str], training: bool, dtype: str
    ) -> str | None:
        lines = retyping(dtype) if state else []
        for slot, name in state.items():
            # 1-d convolutions keep four dimensions.
            shaped = f".reshape({slot}.shape)" * ("Conv1d" in constructor and slot.endswith("weight"))
            lines.append(f"{slot}.set_data({name}{shaped})")
        lines += [f"layer.{self.set_training}({training})"] * bool(_HAS_MODES.search(constructor))
        return "\n".join(lines)

    def step(self, parameters: Sequence[str], gradients: Sequence[str]) -> str:
        return f"optimizer([{', '.join(gradients)}])"
