"""A faulty module's script: the source that the worker ran for that module in isolation, and an assertion."""

import io
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from difftest._data.files import encoded, replace_file
from difftest._data.findings import NOT_SHOWN
from difftest._models import stand_ins
from difftest._models.examination import Examination
from difftest._models.faults import Fault, worst
from difftest._models.forms import due_count, other_dtypes
from difftest._models.sides import GenerationPass, IsolatedPass
from difftest._models.worker import program as model_program
from difftest._models.worker.bundles import StoredArrays
from difftest._models.worker.records import (
    GENERATE,
    OPTIMIZER,
    TOKENS,
    Leaf,
    ModuleCall,
    Returned,
    described,
    enclosing_paths,
    gradient_of,
    state_key,
)
from difftest._source.literals import tuple_of
from difftest._source.scripts import DATA_FILE, SCRIPT, opening

_COMPARE = """\
what, actual, expected = {what!r}, {actual}, data["expected"]  # in float64 first, and then as PyTorch has it itself
assert actual.shape == expected[0].shape, f"{{what}} has shape {{actual.shape}}, not {{expected[0].shape}}"
error = np.where((actual == expected) | (actual != actual) & (expected != expected), 0, abs(actual - 1.0 * expected))
wrong = ~(np.fmin.reduce(error) <= data["allowed"]) & np.isfinite(data["allowed"])
assert not wrong.any(), f"{{what}} is off in {{wrong.sum()}} elements: {{actual[wrong][:3]}}, not {{expected[0][wrong][:3]}}"
"""
_COUNT = """\
import dataclasses
def count(value):
    items = vars(value) if dataclasses.is_dataclass(value) and not isinstance(value, dict) else value
    if isinstance(items, (tuple, list, dict)):
        return sum(map(count, items.values() if isinstance(items, dict) else items))
    return int(hasattr(value, "dtype") or isinstance(value, (int, float, complex)))
assert count(result) == {due}, f"it returns {{count(result)}} tensors or numbers, not {due}"
"""
_DTYPE = """\
dtype = str(np.asarray({value}).dtype if isinstance({value}, (int, float, list)) else {value}.dtype).rpartition(".")[2].lower()
assert dtype != {wrong!r}, {message!r}
"""
_ANSWERING = """\
given = []  # the arguments of each child's call. The children do not run, and answer with PyTorch's outputs.
def answer(path, results):
    vars(find(path))[{entry!r}] = lambda *args, **kwargs: given.append((args, kwargs)) or results.pop(0)
"""
_COMMENT = "# It loads your own file, so it passes once that, or the framework, is mended."
# A slip between a module's children may be lost in the noise of them all, so a script may hold them to less.
_SHARES = (1, 0.25)


class Script(NamedTuple):
    files: dict[str, bytes]
    label: str  # its finding's, which is empty unless the script does not show the fault


class ScriptWriter:
    def __init__(self, found: Examination, fault: Fault) -> None:
        self.found, self.fault, self.side, self.kit = found, fault, found.side, found.side.client.kit
        self.arrays: dict[str, Any] = {}
        self._has_masks = bool(found.eager.log.dropouts if found.eager else found.log.dropouts)
        self._has_masks |= any(call.dropouts for call in found.prepared.snapshot.calls.values())

    def script(self, headline: str) -> Script:
        """It is run before it is returned."""
        body = self._body()
        with tempfile.TemporaryDirectory(dir=self.side.folder) as folder:
            for name, content in self._files(headline, body, "", posted=False).items():
                replace_file(Path(folder, name), [content])
            outcome = self.side.client.run_script(str(Path(folder, SCRIPT)))
        is_asserted = self.fault.verdict == "differ" and self.fault.kind != "raises"
        if not outcome.ok and (outcome.message == AssertionError.__name__ or not is_asserted):
            return Script(self._files(headline, body, ""), "")
        return Script(self._files(headline, body, NOT_SHOWN), NOT_SHOWN)

    def _files(self, headline: str, body: list[str], label: str, posted: bool = True) -> dict[str, bytes]:
        client = self.side.client
        backend, hangs = client.backend, self.fault.verdict == "timeout"
        lines = [
            *opening(backend.adapter, backend.info, client.target, "output", headline, label),
            _COMMENT,
            f"data = np.load(__import__('pathlib').Path(__file__).with_name({DATA_FILE!r}))",
            *([f"faulthandler.dump_traceback_later({client.limit:g}, exit=True)"] if hangs else []),
            model_program.loading_source(self.kit, client.loading, self._has_masks, posted),
            model_program.making_source(self.kit),
            *body,
        ]
        np.savez(buffer := io.BytesIO(), **self.arrays)
        beside: dict[str, bytes] = {}
        if client.loading.stand_ins is not None:
            beside[stand_ins.ARCHIVE] = stand_ins.archive(self.kit.stand_ins)
        if client.loading.is_generated:
            beside[Path(client.loading.file).name] = Path(client.loading.file).read_bytes()
        return {
            **beside,
            SCRIPT: encoded("".join(line.rstrip("\n") + "\n" for line in lines if line)),
            DATA_FILE: buffer.getvalue(),
        }

    def _body(self) -> list[str]:
        if self.fault.path == OPTIMIZER:
            return self._optimizer()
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
        snapshot, log, side = self.fault.snapshot, self.found.log, self.side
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
        rights = expectation.rights(name)
        self.arrays |= {
            **arrays,
            "expected": np.stack(rights),
            "allowed": expectation.tolerance(name, rights),
        }
        *setting_up, calling = self._module(call)
        return [
            *setting_up,
            _ANSWERING.format(entry=self.kit.entry),
            *(f"answer({path!r}, [{', '.join(sources)}])" for path, sources in results.items()),
            calling,
            _COMPARE.format(what=crossing.description, actual=_as_array(leaf, holder + place)),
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
        copying = 'for name in data: name.startswith("held ") and assign(find(name[5:]), data[name])'
        return [self.kit.assign, copying] if names else []

    def _module(self, call: ModuleCall, program: model_program.ModuleProgram | None = None) -> list[str]:
        """The last of these lines makes the call."""
        side, snapshot, program = self.side, self.fault.snapshot, program or self._program(call)
        names = [
            name
            for name in side.binding.tensors
            if call.path in enclosing_paths(name) or name.startswith("<")
        ]
        lines = [
            *self._copying(names),
            model_program.state_source(self.kit, snapshot.state(side), self._has_masks),
        ]
        given = StoredArrays(call.bundle)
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
        return [*lines, program.definitions, program.call]

    def _ending(self, call: ModuleCall) -> str:
        """The lines that show the fault after that call. There are none if it does not show there."""
        fault, side, (request, returned) = self.fault, self.side, self._request(call)
        answer = fault.snapshot.run(side, request)
        if not (answer.outcome.ok and returned):
            return "" if fault.error else f"print({'grads' if request.differentiate else 'result'})"
        if fault.kind == "structure":
            return _COUNT.format(due=due_count(returned, call))
        if fault.kind == "dtype":
            for place, leaf, _ in other_dtypes(side, returned, call):
                return _DTYPE.format(value=f"result{place}", wrong=leaf.dtype, message=fault.message)
        if not fault.error:
            return ""
        expectation, buffers = fault.snapshot.expectation(request), set(map(state_key, side.binding.buffers))
        names = [name for name in answer.values if (name in buffers) == (fault.phase == "training")]
        names = [name for name in names if name not in self.found.harmless]
        for share in _SHARES:
            if found := worst(expectation.errors(answer.values, names, share=share)):
                name, rights = found[0], expectation.rights(found[0])
                self.arrays |= {
                    "expected": np.stack(rights),
                    "allowed": expectation.tolerance(name, rights) * share,
                }
                return _COMPARE.format(what=described(name), actual=self._source_of(name, call, returned))
        return ""

    def _source_of(self, name: str, call: ModuleCall, returned: Returned) -> str:
        """Source that gives the tensor of that name as a NumPy array, after the call."""
        binding, shaped = self.side.binding, 'to_numpy({}).reshape(data["expected"][0].shape)'
        sources = {leaf.name: _as_array(leaf, f"result{place}") for place, leaf in returned.places.items()}
        sources |= {
            state_key(held): shaped.format(f"find({binding.tensors[held]!r})") for held in binding.buffers
        }
        for index, source in enumerate(self._program(call).sources):
            is_input = isinstance(source, Leaf)
            key = source.name if isinstance(source, Leaf) else state_key(source)
            sources[gradient_of(key)] = ("to_numpy({})" if is_input else shaped).format(f"grads[{index}]")
        return sources[name]

    def _generation(self) -> list[str]:
        fault, snapshot, request = self.fault, self.fault.snapshot, GenerationPass()
        root_call = snapshot.reference.root_call
        lines = self._module(root_call, model_program.generating(root_call, self.side.client.backend.adapter))
        if not (name := fault.generated):
            return lines
        expectation = snapshot.expectation(request)
        rights = expectation.rights(name)
        allowed = np.zeros(()) if name == TOKENS else expectation.tolerance(name, rights)
        self.arrays |= {"expected": np.stack(rights), "allowed": allowed}
        source = snapshot.run(self.side, request).outcome.value[name]
        return [*lines, _COMPARE.format(what=described(name), actual=source)]

    def _optimizer(self) -> list[str]:
        """Only the weight with the largest error is given gradients, which keeps the data file small."""
        assert self.found.training
        update, binding = self.fault.update, self.side.binding
        steps = (
            update.steps
            if update
            else [(step.snapshot, step.gradients) for step in self.found.training.steps]
        )
        weight = update.weight if update else binding.trainable[0]
        self.arrays["before"] = np.stack([snapshot.tensor(state_key(weight)) for snapshot, _ in steps])
        self.arrays["gradients"] = np.stack(
            [gradients[gradient_of(state_key(weight))] for _, gradients in steps]
        )
        own = self.side.layout.tensors
        dtypes = [own[binding.tensors[name]].dtype for name in binding.trainable]
        lines = [
            self.kit.assign,
            self.kit.update,
            model_program.optimizer_source(self.kit, binding, update.rate_factor if update else 1),
            f"weight, dtypes = find({binding.tensors[weight]!r}), {dtypes!r}",
            'for before, gradient in zip(data["before"], data["gradients"]):',
            "    assign(weight, before)",
            "    gradients = [gradient.reshape(p.shape) if p is weight else np.zeros(p.shape, 'float32') for p in parameters]",
            "    update(optimizer, parameters, list(map(tensor, gradients, dtypes)))",
        ]
        if update is None:
            return lines
        self.arrays |= {"expected": update.truth[None], "allowed": update.allowed}
        actual = 'to_numpy(weight).reshape(data["expected"][0].shape)'
        return [*lines, _COMPARE.format(what=weight, actual=actual)]


def _as_array(leaf: Leaf, source: str) -> str:
    return f"np.asarray({source})" if leaf.is_number else f"to_numpy({source})"
