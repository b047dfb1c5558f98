"""A faulty module's script: the source that the worker ran for that module in isolation, and an assertion."""

import io
from typing import Any

import numpy as np

from difftest._models.faults import Fault, described, worst
from difftest._models.probes import SCALE_TOLERANCE, SHARE_TOLERANCE
from difftest._models.sides import IsolatedPass, ModelSide
from difftest._models.snapshots import LOCAL_SHARE
from difftest._models.training import Training
from difftest._models.worker import program as model_program
from difftest._models.worker.records import OPTIMIZER, ModuleCall, enclosing_paths, gradient_of, state_key
from difftest._source.scripts import DATA_FILE, opening

_COMPARE = """\
what, actual, expected = {what!r}, to_numpy({actual}){reshape}, data["expected"]
assert actual.shape == expected.shape, f"{{what}} has shape {{actual.shape}}, not {{expected.shape}}"
error = np.where((actual == expected) | (actual != actual) & (expected != expected), 0, abs(actual - 1.0 * expected)).max()
assert error <= {allowed:.3g}, f"{{what}} is off by {{error:.3g}} from PyTorch's in float64, where {allowed:.3g} is allowed"
"""
_DROPS = """\
y = to_numpy(result); drops = float((y < y.max()).mean()), float(y.max())
assert abs(drops[0] - {0:.4f}) < {share:.4f} and abs(drops[1] / {1:.7g} - 1) < {scale}, f"it drops and scales by {{drops}}, not ({0:.2f}, {1:.4g})"
"""  # noqa: E501
_COMMENT = "# It loads your own file, so it passes once that, or the framework, is mended."


class ScriptWriter:
    def __init__(self, side: ModelSide, fault: Fault, training: Training | None) -> None:
        self.side, self.fault, self.training, self.kit = side, fault, training, side.client.kit
        self.arrays: dict[str, Any] = {}
        self.fails_alone = True  # false once `files` has found that the module is right in isolation

    def files(self, headline: str) -> dict[str, bytes]:
        client = self.side.client
        backend, hangs = client.backend, self.fault.verdict == "timeout"
        lines = [
            *opening(backend.adapter, backend.info, client.target, "output", headline),
            _COMMENT,
            f"data = np.load(__import__('pathlib').Path(__file__).with_name({DATA_FILE!r}))",
            *([f"faulthandler.dump_traceback_later({client.limit:g}, exit=True)"] if hangs else []),
            model_program.loading_source(self.kit, client.loading),
            model_program.MAKE_MODEL,
            *self._body(),
        ]
        np.savez(buffer := io.BytesIO(), **self.arrays)
        return {
            "repro.py": "".join(line.rstrip("\n") + "\n" for line in lines if line).encode(),
            DATA_FILE: buffer.getvalue(),
        }

    def _body(self) -> list[str]:
        if self.fault.path == OPTIMIZER:
            return self._optimizer()
        if self.fault.call is None:
            return []  # Making the model is what fails.
        candidates = (self.fault.call, *self.fault.snapshot.callers_of(self.fault.call))
        paired = (call for call in candidates if call.path in self.side.binding.modules)
        return self._module(next(filter(model_program.can_be_isolated, paired)))

    def _copying(self, names: list[str]) -> list[str]:
        snapshot, tensors = self.fault.snapshot, self.side.binding.tensors
        layout = snapshot.reference.single.layout
        self.arrays |= {
            state_key(tensors[name]): snapshot.tensor(state_key(layout.tensors[name].first)) for name in names
        }
        copying = 'for name in data: name.startswith("held ") and assign(find(name[5:]), data[name])'
        return [self.kit.assign, copying] if names else []

    def _module(self, call: ModuleCall) -> list[str]:
        fault, side, snapshot = self.fault, self.side, self.fault.snapshot
        forward = snapshot.run(side, IsolatedPass(call))
        request = IsolatedPass(call, differentiate=fault.phase == "backward" and forward.outcome.ok)
        places = forward.outcome.value if request.differentiate else None
        adapter, mode = side.client.backend.adapter, side.client.target.mode
        program = model_program.isolated(call, side.binding, adapter, mode, places)
        names = [
            name
            for name in side.binding.tensors
            if call.path in enclosing_paths(name) or name.startswith("<")
        ]
        lines = [
            *self._copying(names),
            model_program.training_source(self.kit, snapshot.state(side).training),
        ]
        with np.load(call.bundle) as given:
            self.arrays |= {
                name: given[leaf.name] if leaf.name else np.zeros((), "float32")
                for name, leaf in program.inputs.items()
            }
        for name, leaf in program.cotangents.items():
            self.arrays[name] = snapshot.cotangents_of(call)[gradient_of(leaf.name)]
        leaves = {**program.inputs, **program.cotangents}
        lines.append(
            "; ".join(f"{name} = tensor(data[{name!r}], {leaf.dtype!r})" for name, leaf in leaves.items())
        )
        lines += [program.definitions, program.call]
        answer = snapshot.run(side, request)
        if not answer.outcome.ok:
            return [*lines, f"print({'grads' if request.differentiate else 'result'})"]
        if fault.drops:
            return [*lines, _DROPS.format(*fault.drops, share=SHARE_TOLERANCE, scale=SCALE_TOLERANCE)]
        if fault.kind == "structure":
            count = "len(result) if isinstance(result, (tuple, list, dict)) else 1"
            return [*lines, f"assert ({count}) >= {len(call.outputs)}, {fault.message!r}"]
        expectation = snapshot.expectation(request)
        errors = expectation.errors(answer.values)
        found = worst(errors) or worst(expectation.errors(answer.values, share=LOCAL_SHARE))
        self.fails_alone = found is not None
        if not errors:
            return lines
        name, error = found or max(errors.items(), key=lambda pair: pair[1].relative_size)
        sources = {leaf.name: f"result{place}" for place, leaf in forward.outcome.value.items()}
        sources |= {
            state_key(buffer): f"find({side.binding.tensors[buffer]!r})" for buffer in side.binding.buffers
        }
        for index, source in enumerate(program.sources):
            sources[gradient_of(state_key(source) if isinstance(source, str) else source.name)] = (
                f"grads[{index}]"
            )
        self.arrays["expected"] = expectation.truth[name]
        return [*lines, self._comparison(sources[name], name, error.allowed)]

    def _comparison(self, actual: str, name: str, allowed: float) -> str:
        reshape = '.reshape(data["expected"].shape)' if "held " in name else ""
        return _COMPARE.format(actual=actual, reshape=reshape, what=described(name), allowed=allowed)

    def _optimizer(self) -> list[str]:
        """Only the weight with the largest error is given gradients, which keeps the data file small."""
        assert self.training
        fault, binding = self.fault, self.side.binding
        steps = self.training.steps[
            : 1 + [step.snapshot for step in self.training.steps].index(fault.snapshot)
        ]
        weight = fault.weight or binding.trainable[0]
        self.arrays["before"] = np.stack([step.snapshot.tensor(state_key(weight)) for step in steps])
        self.arrays["gradients"] = np.stack(
            [step.gradients[gradient_of(state_key(weight))] for step in steps]
        )
        dtype = fault.snapshot.reference.single.layout.tensors[weight].dtype
        lines = [
            self.kit.assign,
            self.kit.update,
            model_program.optimizer_source(binding),
            f"weight = find({binding.tensors[weight]!r})",
            'for before, gradient in zip(data["before"], data["gradients"]):',
            "    assign(weight, before)",
            "    update(optimizer, parameters, [tensor(gradient.reshape(p.shape) if p is weight "
            f"else np.zeros(p.shape, gradient.dtype), {dtype!r}) for p in parameters])",
        ]
        if fault.error is None:
            return lines
        self.arrays["expected"] = steps[-1].after.truth[state_key(weight)]
        return [*lines, self._comparison("weight", state_key(weight), fault.error.allowed)]
