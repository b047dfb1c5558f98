"""Examines the model on one target: makes it there, pairs it with PyTorch's, and takes it through the phases."""

from contextlib import closing
from dataclasses import dataclass, field, replace

from difftest._data.errors import IncompleteError
from difftest._data.outcomes import Target
from difftest._models import examination, stand_ins
from difftest._models.compiling import in_compiled_mode
from difftest._models.examination import Examination
from difftest._models.preparation import missing_package
from difftest._models.setup import MAX_ERRORS, ModelSetup
from difftest._models.sides import ModelSide
from difftest._models.training import Training
from difftest._models.worker.records import Binding


@dataclass
class TargetExaminer:
    setup: ModelSetup
    training: Training | None
    target: Target
    eager: Examination | None = None  # for a compiled mode, that of the same backend and device
    wrong_kernels: tuple[str, ...] = ()  # as in `Examination`
    uncopied: list[str] = field(default_factory=list)  # PyTorch's buffers that the backend turned out to lack

    def examine_past_wrong_kernels(self) -> Examination:
        """Where stand-ins for kernels that the device has take a fault away, those kernels are guilty, and not the port."""
        found = self.examine()
        suspects = [op for op, ran in found.called.items() if not ran]
        if self.eager or not (suspects and _wrong_numbers(found)):
            return found

        def left_by(ops: tuple[str, ...]) -> set[object] | None:
            with closing((tried := replace(self, wrong_kernels=ops).examine()).side):
                return None if tried.gaps.keys() - found.gaps.keys() else _wrong_numbers(tried)

        left = left_by(tuple(suspects))
        if left is None or not left < _wrong_numbers(found):
            return found
        found.side.close()
        return replace(
            self, wrong_kernels=stand_ins.needed(suspects, lambda ops: left_by(ops) == left)
        ).examine()

    def examine(self) -> Examination:
        """Each call starts a fresh worker, which the caller closes. It raises if there is nothing to examine."""
        found = self._examined()
        found.called, found.wrong_kernels = stand_ins.called(found.side), self.wrong_kernels
        return found

    def _examined(self) -> Examination:
        setup, target, client = self.setup, self.target, self.setup.connect(self.target, self.wrong_kernels)
        reply = client.load()
        if lacking := missing_package(reply, client):
            raise UnusableModel(lacking)
        if reply.outcome.status in ("error", "skipped", "unsupported"):
            raise UnusableModel(f"the model did not load on {target}: {reply.outcome.error}")
        if not reply.outcome.ok and client.loading.is_generated:
            where = f", at {reply.line}" if reply.line else ""
            raise UnusableModel(f"it cannot be built on {target.backend}{where}: {reply.outcome.error}")
        if not reply.outcome.ok:
            side = ModelSide(client, setup.layout, Binding.none(), setup.scratch)
            return examination.construction_failure(side, setup.prepared, reply)
        layout = reply.outcome.value
        if (pairing := setup.pair(target.backend, layout)).errors:
            client.close()
            errors = "; ".join(pairing.errors[:MAX_ERRORS])
            raise UnusableModel(f"the weights do not fit the model on {target.backend}: {errors}")
        client.bind(pairing.binding)
        side, self.uncopied = ModelSide(client, layout, pairing.binding, setup.scratch), pairing.uncopied
        if target.mode == "eager":
            return examination.in_eager_mode(side, setup.prepared, self.training)
        return in_compiled_mode(side, setup.prepared, self.training, self.eager)


def _wrong_numbers(found: Examination) -> set[object]:
    return {fault.sort for fault in found.faults if fault.error}


class UnusableModel(IncompleteError):
    """The model cannot be loaded or paired on one target. The run goes on with the others."""


def unexpected_gaps(found: Examination) -> list[str]:
    """What was not compared, less what the model simply does not have. Each makes a run without a fault incomplete."""
    return sorted(set(found.gaps.values()).difference(examination.NOTHING_TO_COMPARE))
