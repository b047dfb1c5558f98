"""What a faulty module's script does once it has the model: it runs that module in isolation, and asserts."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from difftest._data.arrays import Values
from difftest._data.script_kit import Derivative
from difftest._models.examination import Examination
from difftest._models.faults import Fault, worst
from difftest._models.forms import due_count, other_dtypes
from difftest._models.script_parts import ANSWERING, COUNT, comparison
from difftest._models.sides import GenerationPass, IsolatedPass
from difftest._models.worker import program as model_program
from difftest._models.worker.bundles import StoredArrays
from difftest._models.worker.records import (
    GENERATE,
    TOKENS,
    Leaf,
    ModuleCall,
    Returned,
    described,
    enclosing_paths,
    gradient_of,
    state_key,
)
from difftest._source.formatting import remark
from difftest._source.literals import tuple_of

_COPYING = """\
for key in data:
    if key.startswith("held "):
        slot = {find}
        {assign}
"""
_FEW_WEIGHTS = 4  # each of these gets a line, and more get a loop
# A slip between a module's children may be lost in the noise of them all, so a script may hold them to less.
_SHARES = (1, 0.25)


class ScriptBody:
    """`lines` use the worker's names, and `arrays`. A `plain` one is as the framework's users would write it."""

    def __init__(self, found: Examination, fault: Fault, plain: bool) -> None:
        self.found, self.fault, self.side, self.kit = found, fault, found.side, found.side.client.kit
        self.adapter, self.plain = found.side.client.backend.adapter, plain
        self.arrays: dict[str, Any] = {}
        self.wrong: Values | None = None  # what the worker had for the script's `actual`, where that is known
        self._watched: int | None = None  # the place of the gradient that is asserted
        self.has_masks = any(log.dropouts for log in (found.eager or found).logs.values())
        self.has_masks |= any(call.dropouts for call in found.prepared.snapshot.calls.values())
        self.masking = ""  # the one of the lines that needs the masks
        self.lines = self._body()

    def _compared(
        self, what: str, source: str, rights: list[Values], allowed: Values, error: float | None = None
    ) -> str:
        error = error or (self.fault.error.size if self.fault.error else 0)
        lines, arrays = comparison(what, source, rights, allowed, error if self.plain else -math.inf)
        self.arrays |= arrays
        return lines

    def _body(self) -> list[str]:
        if self.fault.path == GENERATE:
            return self._generation()
        if self.fault.call is None:
            return []  # Making the model is what fails.
        calls = list(self._calls(self.fault.call))
        if calls[0] is self.fault.call and (lines := self._without_children(calls[0])):
            return lines
        for call in calls:
            if ending := self._ending(call):
                return [*self._module(call), ending]
        return self._module(calls[0])

    def _without_children(self, call: ModuleCall) -> list[str]:
        """Runs only the code between the module's children, which answer with PyTorch's outputs.

        Their own noise and faults then hide nothing. There are no lines if a child returns more than plain tensors.
        """
        snapshot, log, side = self.fault.snapshot, self.found.log_of(self.fault.snapshot), self.side
        children = [
            inner
            for inner in snapshot.calls.values()
            if inner.path in self.found.overridden
            and snapshot.caller_among(self.found.overridden, inner) is call
        ]
        if not (self.fault.crossing and children) or snapshot.label == "eval" or call.key not in log.returned:
            return []
        results: dict[str, list[str]] = {}
        arrays: dict[str, Any] = {}
        for child in children:
            places = log.returned[child.key].places if child.key in log.returned else {}
            is_plain = list(places) in ([""], [f"[{index}]" for index in range(len(places))]) and places
            if not is_plain or any(
                leaf.is_number or leaf.name in self.found.harmless for leaf in places.values()
            ):
                return []
            arrays |= {leaf.name: snapshot.recording[1][leaf.name] for leaf in places.values()}
            tensors = [f"tensor(data[{leaf.name!r}], {leaf.dtype!r})" for leaf in places.values()]
            results.setdefault(side.binding.modules[child.path], []).append(
                tensors[0] if "" in places else tuple_of(tensors)
            )
        crossing, expectation = self.fault.crossing
        name, key = crossing.leaf.name, crossing.call.key
        places = log.returned[key].places if crossing.is_output else log.calls[key].inputs
        place, leaf = next((place, leaf) for place, leaf in places.items() if leaf.name == name)
        holder = "result" if crossing.is_output else f"given[{children.index(crossing.call)}]"
        rights, actual = expectation.rights(name), _as_array(leaf, holder + place)
        self.arrays |= arrays
        *setting_up, calling = self._module(call)
        return [
            *setting_up,
            ANSWERING.format(entry=self.kit.entry),
            *(f"answer(find({path!r}), [{', '.join(sources)}])" for path, sources in results.items()),
            calling,
            self._compared(crossing.description, actual, rights, expectation.tolerance(name, rights)),
        ]

    def _calls(self, innermost: ModuleCall) -> Iterator[ModuleCall]:
        """The calls that a script could run, from the guilty one outward to the model with its loss."""
        snapshot = self.fault.snapshot
        for call in (innermost, *snapshot.callers_of(innermost)):
            # Alone, a module that takes over some of its caller's work would differ even once it is mended.
            needed = call.leaves if self.fault.phase == "backward" else call.inputs.values()
            moved = (leaf.name for leaf in needed if leaf.requires_grad and leaf.name in self.found.harmless)
            if self.side.can_isolate(call) and not any(
                snapshot.cotangents[gradient_of(name)].any() for name in moved
            ):
                yield call
        yield snapshot.whole

    def _request(self, call: ModuleCall) -> tuple[IsolatedPass, Returned | None]:
        forward = self.fault.snapshot.run(self.side, IsolatedPass(call)).outcome
        differentiate = self.fault.phase == "backward" and forward.ok
        return IsolatedPass(call, differentiate), forward.value if forward.ok else None

    def _program(self, call: ModuleCall) -> model_program.ModuleProgram:
        (request, returned), client = self._request(call), self.side.client
        places = returned.places if returned and request.differentiate else None
        own = self.side.own(call)
        return model_program.isolated(
            own, self.side.binding, client.backend.adapter, client.target.mode, places
        )

    def _copying(self, names: list[str]) -> list[str]:
        snapshot, binding = self.fault.snapshot, self.side.binding
        self.arrays |= {
            state_key(binding.tensors[name]): snapshot.tensor(state_key(binding.firsts[name]))
            for name in names
        }
        if not (self.plain and self.kit.plain_assign):
            loop = _COPYING.format(find='find(key.removeprefix("held "))', assign="assign(slot, data[key])")
            return [self.kit.assign, loop] if names else []
        keys = {path: state_key(path) for path in map(binding.tensors.__getitem__, names)}
        self.arrays |= {
            key: self.arrays[key].reshape(self.side.layout.tensors[path].shape) for path, key in keys.items()
        }
        assign = self.kit.plain_assign.format
        if len(keys) <= _FEW_WEIGHTS:
            return [assign(slot=f"find({path!r})", values=f"data[{key!r}]") for path, key in keys.items()]
        find = 'attrgetter(key.removeprefix("held "))(model)'
        return [
            "from operator import attrgetter",
            _COPYING.format(find=find, assign=assign(slot="slot", values="data[key]")),
        ]

    def _module(self, call: ModuleCall, program: model_program.ModuleProgram | None = None) -> list[str]:
        """The last of these lines makes the call."""
        side, snapshot, program = self.side, self.fault.snapshot, program or self._program(call)
        names = [
            name
            for name in side.binding.tensors
            if call.path in enclosing_paths(name) or name.startswith("<")
        ]
        self.masking = model_program.masking_source(state := snapshot.state(side))
        lines = [*self._copying(names), model_program.training_source(self.kit, state), self.masking]
        given = StoredArrays(call.bundle)
        self.arrays |= {
            name: given[leaf.name] if leaf.name else np.zeros((), "float32")
            for name, leaf in program.inputs.items()
        }
        for name, leaf in program.cotangents.items():
            self.arrays[name] = snapshot.cotangents_of(call)[gradient_of(leaf.name)]
        leaves = {**program.inputs, **program.cotangents}
        lines += [f"{name} = tensor(data[{name!r}], {leaf.dtype!r})" for name, leaf in leaves.items()]
        return [*lines, *(self._plainly(program) or [program.definitions, program.call])]

    def _plainly(self, program: model_program.ModuleProgram) -> list[str]:
        """The program without what only a compiled mode, or another gradient than the asserted one, needs."""
        gradient = program.gradient
        if not (self.plain and program.called) or self.side.client.target.mode != "eager":
            return []
        if gradient is None:
            return [*program.preliminaries, f"result = {program.called}"]
        if self._watched is None:
            return []
        wanted, outputs = [*gradient.wrt, *gradient.weights][self._watched], program.outputs
        names = gradient.inputs, len(outputs), gradient.wrt, [wanted], gradient.cotangents
        if not (source := self.adapter.scripts.derivative(Derivative("grad", "f", *names, [], "gradient"))):
            return []
        body = (
            f"return {program.called}"
            if outputs == ("y",)
            else f"y = {program.called}\n    return {', '.join(outputs)}"
        )
        return [*program.preliminaries, f"def f({', '.join(gradient.inputs)}):\n    {body}", source]

    def _ending(self, call: ModuleCall) -> str:
        """The lines that show the fault after that call. There are none if it does not show there."""
        fault, side, (request, returned) = self.fault, self.side, self._request(call)
        answer = fault.snapshot.run(side, request)
        if not (answer.outcome.ok and returned):
            return "" if fault.error else f"print({'grads' if request.differentiate else 'result'})"
        if fault.kind == "structure":
            return COUNT.format(due=due_count(returned, call))
        if fault.kind == "dtype":
            for place, leaf, _ in other_dtypes(side, returned, call):
                dtype = f"np.asarray(result{place}).dtype" if leaf.is_number else f"result{place}.dtype"
                wrong = repr(leaf.dtype) if leaf.is_number else self.adapter.dtype_source(leaf.dtype)
                return f"{remark(fault.message)}\nassert {dtype} != {wrong}, {dtype}"
        if not fault.error:
            return ""
        expectation, buffers = fault.snapshot.expectation(request), set(map(state_key, side.binding.buffers))
        names = [name for name in answer.values if (name in buffers) == (fault.phase == "training")]
        names = [name for name in names if name not in self.found.harmless]
        for share in _SHARES:
            if found := worst(expectation.errors(answer.values, names, share=share)):
                name, rights = found[0], expectation.rights(found[0])
                allowed, self.wrong = expectation.tolerance(name, rights) * share, answer.values[name]
                source = self._source_of(name, call, returned, rights[0].shape)
                return self._compared(described(name), source, rights, allowed, found[1].size)
        return ""

    def _source_of(self, name: str, call: ModuleCall, returned: Returned, shape: tuple[int, ...]) -> str:
        """Source that gives the tensor of that name as a NumPy array, after the call."""
        binding, program = self.side.binding, self._program(call)
        sources = {leaf.name: _as_array(leaf, f"result{place}") for place, leaf in returned.places.items()}
        for held in binding.buffers:
            sources[state_key(held)] = self._shaped(f"find({binding.tensors[held]!r})", held, shape)
        for index, source in enumerate(program.sources):
            if gradient_of(source.name if isinstance(source, Leaf) else state_key(source)) == name:
                self._watched = index
                gradient = "gradient" if self._plainly(program) else f"grads[{index}]"
                return (
                    f"to_numpy({gradient})"
                    if isinstance(source, Leaf)
                    else self._shaped(gradient, source, shape)
                )
        return sources[name]

    def _shaped(self, source: str, held: str, shape: tuple[int, ...]) -> str:
        """Source that reads a tensor like the weight or buffer `held`, in the shape that PyTorch has for it."""
        own = self.side.layout.tensors[self.side.binding.tensors[held]].shape
        return f"to_numpy({source})" + f".reshape({shape})" * (tuple(own) != shape)

    def _generation(self) -> list[str]:
        fault, snapshot, request = self.fault, self.fault.snapshot, GenerationPass()
        batch = snapshot.batch
        lines = self._module(batch, model_program.generating(batch, self.side.client.backend.adapter))
        if not (name := fault.generated):
            return lines
        expectation = snapshot.expectation(request)
        rights = expectation.rights(name)
        allowed = np.zeros(()) if name == TOKENS else expectation.tolerance(name, rights)
        source = snapshot.run(self.side, request).outcome.value[name]
        return [*lines, self._compared(described(name), source, rights, allowed)]


def _as_array(leaf: Leaf, source: str) -> str:
    return f"np.asarray({source})" if leaf.is_number else f"to_numpy({source})"
