"""The two sides of a comparison, and their answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from difftest._checks.judgement import Judgement
from difftest._compare.referee import Referee
from difftest._data.limitations import Limitation
from difftest._data.outcomes import BackendInfo, Device, Mode, Outcome
from difftest._data.tasks import PlannedCall, Task, tasks_of
from difftest._execute.runner import Runner
from difftest.adapter import Adapter


@dataclass(frozen=True)
class Answer:
    """What one side did with a task."""

    backend: str  # the adapter's name
    mode: Mode
    task: Task
    outcome: Outcome
    limitation: Limitation | None = None  # what the backend lacks for the task, if that is why it failed
    forward: Outcome | None = None  # for a gradient, the outcome of the call itself
    title: str = ""  # the side's, as a bug report names it
    eager: Outcome | None = None  # in a compiled mode, what the same side did with the task in eager mode

    @property
    def lacks_documented_kernel(self) -> bool:
        """Whether a kernel is missing on a device that the op's docstring lists, which is a bug."""
        return bool(self.limitation and self.limitation.lacks == "kernel" and self.outcome.documented)


@dataclass(frozen=True)
class Side:
    """A backend on one device."""

    name: str
    info: BackendInfo
    adapter: Adapter
    device: Device
    runners: Mapping[Mode, Runner]
    seed: int  # of the cotangents

    @property
    def title(self) -> str:
        """The framework's name, with the version if the user chose one, as in `ms@2.7.0`."""
        return " ".join([self.adapter.title or self.info.kind, *self.name.split("@")[1:]])

    def tasks_of(self, planned: PlannedCall) -> list[Task]:
        return tasks_of(planned, self.info.kind)

    def plans(self, planned: PlannedCall) -> bool:
        case = planned.case
        # A case with a reference of its own is no op of PyTorch's, so only the backends that spell it have it.
        return (self.adapter.plans(planned.call.op) and not case.reference) or bool(
            case.spellings.get(self.info.kind)
        )

    def answer(self, mode: Mode, task: Task, outcome: Outcome) -> Answer:
        limitation = None
        if outcome.status == "raised":
            limitation = self.adapter.limitation(task.refusal(outcome, mode))
        elif outcome.status == "unsupported":
            limitation = Limitation(outcome.lacks or "op", "")
        return Answer(self.info.kind, mode, task, outcome, limitation, title=self.title)

    def answers(self, mode: Mode, tasks: Sequence[Task]) -> list[Answer]:
        return [self.answer(mode, *pair) for pair in zip(tasks, self.runners[mode].run(tasks), strict=True)]

    def close(self) -> None:
        for runner in self.runners.values():
            runner.close()


@dataclass(frozen=True)
class Reference:
    """The side that the others are compared with. The threads that judge one unit share it."""

    side: Side
    formulas_kind: str | None  # the backend whose spellings are formulas for the referee
    formulas: Callable[[], Side | None]  # starts that backend, where it is installed
    self_check: bool  # whether the reference is itself held to the truth
    referees: dict[object, Referee] = field(default_factory=dict)
    audits: dict[object, Judgement | None] = field(default_factory=dict)

    def task(self, planned: PlannedCall) -> Task:
        return self.side.tasks_of(planned)[0]

    def outputs(self, calls: Sequence[PlannedCall]) -> list[Outcome]:
        return self.side.runners["eager"].run([self.task(planned) for planned in calls])
