"""What a script does for a fault of the clipping, the optimizer, the scheduler or the loss curve."""

import textwrap

import numpy as np

from difftest._data.arrays import Values
from difftest._models.faults import Clipping, LossCurve, Schedule, Update
from difftest._models.script_body import ScriptBody
from difftest._models.sides import IsolatedPass
from difftest._models.worker import program as model_program
from difftest._models.worker import training_source
from difftest._models.worker.bundles import StoredArrays
from difftest._models.worker.records import CLIPPING, OPTIMIZER, SCHEDULER, Stepping, gradient_of, state_key

_CLIP = "grads = clipped(user.clip_gradients, parameters, grads)"


class TrainingScriptBody(ScriptBody):
    def _body(self) -> list[str]:
        match self.fault.evidence:
            case Update() as update:
                return self._update(update)
            case Clipping() as clipping:
                return self._clipping(clipping)
            case Schedule() as schedule:
                return self._schedule(schedule)
        assert isinstance(self.fault.evidence, LossCurve)
        return self._curve(self.fault.evidence)

    def _trainers(self, stepping: Stepping, loss: str = "loss") -> tuple[list[str], list[str]]:
        """The lines that make the optimizer and the scheduler, and the one for the scheduler's step."""
        lines = [training_source.parameters(self.side.binding), training_source.optimizer(self.kit, stepping)]
        step = f"scheduler.step({f'float({loss})' * self.found.trainers.takes_loss})"
        if stepping.scheduled and SCHEDULER in self.side.layout.modules:
            return [*lines, training_source.SCHEDULER], [step]
        if self.fault.path != SCHEDULER:
            return lines, []
        # The port may be mended with a scheduler, or inside its optimizer.
        making = 'scheduler = user.make_scheduler(optimizer) if hasattr(user, "make_scheduler") else None'
        return [*lines, making], ["if scheduler:", f"    {step}"]

    def _gradients(self) -> list[str]:
        """The lines that make `grads` of the arrays `values`."""
        own, binding = self.side.layout.tensors, self.side.binding
        dtypes = [own[binding.tensors[name]].dtype for name in binding.trainable]
        if len(set(dtypes)) > 1:
            return [f"grads = list(map(tensor, values, {dtypes!r}))"]
        return [f"grads = [tensor(value, {dtypes[0]!r}) for value in values]"]

    def _asserting(self, what: str, source: str, truth: Values | None, allowed: Values | None) -> list[str]:
        return [] if truth is None or allowed is None else [self._compared(what, source, [truth], allowed)]

    def _update(self, update: Update) -> list[str]:
        """Only the weight with the largest error is given gradients, which keeps the data file small."""
        making, scheduling = self._trainers(update.stepping)
        steps = {"before": update.before, "gradient": update.gradients}
        steps |= {"loss": update.losses} if self.found.trainers.takes_loss else {}
        self.arrays |= steps
        loop = [
            "assign(weight, before)",
            "values = [gradient.reshape(p.shape) if p is weight else np.zeros(p.shape) for p in parameters]",
            *self._gradients(),
            "update(optimizer, parameters, grads)",
            *scheduling,
        ]
        actual = self._shaped("weight", update.weight, update.before.shape[1:])
        return [
            self.kit.assign,
            *making,
            f"weight = find({self.side.binding.tensors[update.weight]!r})",
            f"for {', '.join(steps)} in zip({', '.join(f'data[{name!r}]' for name in steps)}):",
            _indented(loop),
            *self._asserting(update.weight, actual, update.truth, update.allowed),
        ]

    def _clipping(self, clipping: Clipping) -> list[str]:
        binding = self.side.binding
        for index, name in enumerate(binding.trainable):
            self.arrays[f"gradient {index}"] = clipping.gradients[gradient_of(state_key(name))]
        lines = [
            self.kit.clip,
            training_source.parameters(binding),
            'values = [data[f"gradient {index}"].reshape(p.shape) for index, p in enumerate(parameters)]',
            *self._gradients(),
            # One side lacks the function, so the port may be mended by adding it or by taking it out.
            f'if hasattr(user, "clip_gradients"):\n    {_CLIP}' if self._clips_on_one_side else _CLIP,
        ]
        if not clipping.weight:
            return lines
        gradient = f"grads[{binding.trainable.index(clipping.weight)}]"
        actual = self._shaped(gradient, clipping.weight, binding.shapes[clipping.weight])
        what = f"the clipped gradient of {clipping.weight}"
        return [*lines, *self._asserting(what, actual, clipping.truth, clipping.allowed)]

    @property
    def _clips_on_one_side(self) -> bool:
        return any(
            CLIPPING not in side.layout.modules for side in (self.side, self.fault.snapshot.reference.single)
        )

    def _schedule(self, schedule: Schedule) -> list[str]:
        making, scheduling = self._trainers(Stepping())
        making[1] = making[1].removeprefix(self.kit.update)
        takes_loss = self.found.trainers.takes_loss
        loop = (
            f"for loss in {schedule.losses!r}:" if takes_loss else f"for _ in range({len(schedule.losses)}):"
        )
        return [
            *making,
            *[loop, _indented(scheduling)] * bool(schedule.losses),
            f"rates = {training_source.RATES}",
            *self._asserting(
                "the least and the greatest learning rate",
                "np.array([rates[0], rates[-1]])",
                schedule.rates,
                schedule.allowed,
            ),
        ]

    def _curve(self, curve: LossCurve) -> list[str]:
        side, first, training = self.side, self.fault.snapshot, self.found.training
        assert training
        count = training.count + 1 if curve.truth is None else len(curve.truth)
        snapshots = [first.at_step(min(number, training.count)) for number in range(1, count + 1)]
        places = first.run(side, IsolatedPass(first.whole)).outcome.value.places
        program = model_program.isolated(first.whole, side.binding, self.adapter, "eager", places)
        for snapshot in {snapshot.batch.batch: snapshot for snapshot in snapshots}.values():
            given, whole = StoredArrays(snapshot.batch.bundle), snapshot.whole
            for name, leaf in zip(program.inputs, dict.fromkeys(whole.inputs.values()), strict=False):
                self.arrays[f"{name} {whole.batch}"] = given[leaf.name]
            for name, leaf in program.cotangents.items():
                self.arrays[f"{name} {whole.batch}"] = snapshot.root_cotangents[gradient_of(leaf.name)]
        self.arrays["batches"] = np.array([snapshot.batch.batch for snapshot in snapshots])
        if OPTIMIZER in side.layout.modules:
            making, scheduling = self._trainers(training.stepping, "losses[-1]")
            stepping = ["update(optimizer, parameters, grads)", *scheduling]
        else:
            making = [self.kit.assign, training_source.parameters(side.binding)]
            descent = (
                f"    assign(weight, to_numpy(weight) - {training.stepping.descent!r} * to_numpy(gradient))"
            )
            stepping = ["for weight, gradient in zip(parameters, grads):", descent]
        clips, cotangents = CLIPPING in side.layout.modules, ", ".join(program.cotangents)
        loop = [
            *(
                f'{name} = tensor(data[f"{name} {{batch}}"], {leaf.dtype!r})'
                for name, leaf in {**program.inputs, **program.cotangents}.items()
            ),
            f"pairs = zip(f({', '.join(program.inputs)}), [{cotangents}])",
            "losses.append(sum(np.sum(to_numpy(output) * to_numpy(factor)) for output, factor in pairs))",
            program.call,
            "grads = list(grads[-len(parameters):])",
            *[_CLIP] * clips,
            *stepping,
        ]
        self.masking = model_program.masking_source(state := first.state(side))
        return [
            *self._copying(list(side.binding.tensors)),
            model_program.training_source(self.kit, state),
            self.masking,
            self.kit.clip * clips,
            *making,
            program.definitions,
            "losses = []",
            'for batch in data["batches"]:',
            _indented(loop),
            *self._asserting("the loss at each step", "np.array(losses)", curve.truth, curve.allowed),
        ]


def _indented(lines: list[str]) -> str:
    return textwrap.indent("\n".join(line.rstrip("\n") for line in lines), "    ")
