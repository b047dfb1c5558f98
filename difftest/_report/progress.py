"""How a run is going, as a bar on the terminal."""

import contextlib
import time
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar

from difftest._data.results import Result
from difftest._report.text import blanked, counted

_QUIET_SECONDS = 30


class Progress:
    """Receives a run's progress. This base class shows nothing."""

    def stage(self, name: str, total: int) -> None: ...

    def advance(self, what: str, results: Iterable[Result] = ()) -> None: ...

    def doing(self, what: str) -> None:
        """Says what the stage is busy with, and counts nothing."""


class _LiveProgress(Progress):
    """A bar that appears with its first stage, so that it does not draw over an environment's build."""

    def __init__(self, errors: Console) -> None:
        stage, now = TextColumn("{task.description}"), TextColumn("{task.fields[now]}", markup=False)
        columns = SpinnerColumn(), stage, BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn(), now
        self.bar = Bar(*columns, console=errors, transient=True)
        self.task = self.bar.add_task("", now="")
        self.total = self.done = self.new = self.results = 0

    def stage(self, name: str, total: int) -> None:
        self.total, self.done = total, 0
        self.bar.reset(self.task, total=total, description=name, now="")
        self.bar.start()

    def advance(self, what: str, results: Iterable[Result] = ()) -> None:
        for result in results:
            self.results += 1
            self.new += result.new
        self.done += 1
        counts = f"{counted(self.results, 'result')}, {counted(self.new, 'new difference')}; "
        now = counts * bool(self.results) + blanked(what)
        self.bar.update(self.task, completed=self.done, total=max(self.total, self.done), now=now)

    def doing(self, what: str) -> None:
        self.bar.update(self.task, now=blanked(what))


class _LoggedProgress(Progress):
    """A line now and then, for a log. A short run has none."""

    def __init__(self, errors: Console) -> None:
        self._errors, self._began = errors, time.monotonic()
        self._said, self._name, self._done, self._total = self._began, "", 0, 0

    def stage(self, name: str, total: int) -> None:
        self._name, self._done, self._total = name, 0, total
        self.doing("")

    def advance(self, what: str, results: Iterable[Result] = ()) -> None:
        self._done += 1
        self.doing(what)

    def doing(self, what: str) -> None:
        if (now := time.monotonic()) - self._said >= _QUIET_SECONDS:
            count = f", {self._done} of {self._total}" * (self._total > 1)
            text = f"[{now - self._began:.0f} s] {self._name}{count}" + f": {what}" * bool(what)
            self._errors.out(blanked(text), highlight=False)
            self._said = now


@contextlib.contextmanager
def on_terminal(logged: bool = False) -> Iterator[Progress]:
    """If it is `logged`, a long run also shows its progress where there is no terminal."""
    errors = Console(stderr=True)
    if not errors.is_terminal:
        yield _LoggedProgress(errors) if logged else Progress()
        return
    live = _LiveProgress(errors)
    try:
        yield live
    finally:
        live.bar.stop()
