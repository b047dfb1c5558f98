"""The two sides of a comparison, and their answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from difftest._compare.referee import Referee
from difftest._data.outcomes import BackendInfo, Device, Mode, Outcome
from difftest._data.tasks import PlannedCall, Task, tasks_of
from difftest._execute.runner import Runner
from difftest.adapter import Adapter


@dataclass(frozen=True)
class Answer:
    """What one side did with a task."""

    backend: str  # the adapter's name
    unsupported_messages: Sequence[str]
    task: Task
    outcome: Outcome
    forward: Outcome | None = None  # for a gradient, the outcome of the call itself

    @property
    def lacks_support(self) -> bool:
        return self.outcome.status == "unsupported" or self.outcome.matches(self.unsupported_messages)


@dataclass(frozen=True)
class Side:
    """A backend on one device."""

    name: str
    info: BackendInfo
    adapter: Adapter
    device: Device
    runners: Mapping[Mode, Runner]
    seed: int  # of the cotangents

    def tasks_of(self, planned: PlannedCall) -> list[Task]:
        return tasks_of(planned, self.info.kind)

    def answer(self, task: Task, outcome: Outcome) -> Answer:
        return Answer(self.info.kind, self.adapter.unsupported_messages, task, outcome)

    def answers(self, mode: Mode, tasks: Sequence[Task]) -> list[Answer]:
        return list(map(self.answer, tasks, self.runners[mode].run(tasks)))

    def close(self) -> None:
        for runner in self.runners.values():
            runner.close()


@dataclass(frozen=True)
class Reference:
    """The side that the others are compared with. The threads that judge one unit share it."""

    side: Side
    formulas_kind: str | None  # the backend whose spellings are formulas for the referee
    formulas: Callable[[], Side | None]  # starts that backend, where it is installed
    referees: dict[object, Referee] = field(default_factory=dict)

    def task(self, planned: PlannedCall) -> Task:
        return self.side.tasks_of(planned)[0]

    def outputs(self, calls: Sequence[PlannedCall]) -> list[Outcome]:
        return self.side.runners["eager"].run([self.task(planned) for planned in calls])
