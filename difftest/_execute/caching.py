"""Runners that answer from the disk what the reference or the referee has answered in an earlier run."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from difftest._data.outcomes import OUT_OF_MEMORY, Mode, Outcome
from difftest._data.tasks import Task, Unit
from difftest._execute.disk_cache import DiskCache
from difftest._execute.runner import Runner
from difftest._source.purity import is_pure
from difftest.adapter import Adapter


@dataclass(frozen=True)
class BackendCache:
    """One backend's part of the cache."""

    disk: DiskCache
    fingerprint: str
    adapter: Adapter
    counts: Counter[bool] = field(default_factory=Counter)  # of outcomes, by whether they came from the disk

    def key_of(self, task: Task, mode: Mode) -> bytes | None:
        """None where the answer may depend on more than the key: on the user's own code or files, or on chance."""
        step = task.step
        if step.seeded or not is_pure(step):
            return None
        steps = (step, *step.inner)
        sources = [(part.spelling, part.params, part.function, part.through) for part in steps]
        return _digest(self.fingerprint, mode, task.digest, sources)

    def keeps(self, outcome: Outcome) -> bool:
        is_answer = outcome.status in ("ok", "raised", "unsupported") and outcome.batch is None
        return is_answer and not outcome.matches((*OUT_OF_MEMORY, *self.adapter.fatal_messages))


class Cached(Runner):
    """Keeps each task's outcome by itself, under the digest of its call."""

    def __init__(self, inner: Runner, cache: BackendCache, mode: Mode) -> None:
        super().__init__(inner)
        self._cache, self._mode = cache, mode

    def run(self, tasks: Sequence[Task]) -> list[Outcome]:
        if any(task.transient for task in tasks):
            return self.inner.run(tasks)
        keys, disk = [self._cache.key_of(task, self._mode) for task in tasks], self._cache.disk
        found = [key and disk.get(task.call.digest, key) for task, key in zip(tasks, keys, strict=True)]
        self._cache.counts.update(map(bool, found))
        missing = [place for place, cached in enumerate(found) if not cached]
        outcomes = dict(zip(missing, self.inner.run([tasks[place] for place in missing]), strict=True))
        kept = ((place, outcome) for place, outcome in outcomes.items() if self._cache.keeps(outcome))
        disk.put(
            *((tasks[place].call.digest, key, outcome) for place, outcome in kept if (key := keys[place]))
        )
        return [cached or outcomes[place] for place, cached in enumerate(found)]


class CachedTogether(Runner):
    """Keeps a unit's outcomes in a compiled mode all together or not at all, since its calls share compilations."""

    def __init__(self, inner: Runner, cache: BackendCache, mode: Mode, unit: Unit, settings: object) -> None:
        """`settings` holds whatever else decides which calls are compiled together."""
        super().__init__(inner)
        self._cache, self._mode = cache, mode
        tasks = [(planned.call.digest, planned.compiled, planned.captured) for planned in unit.calls]
        self._subject = _digest(cache.fingerprint, mode, tasks, settings)
        self._made: dict[bytes | None, Outcome] = {}

    @cached_property
    def stored(self) -> dict[bytes | None, Outcome]:
        return self._cache.disk.get(self._subject, b"") or {}

    def expect(self, tasks: Iterable[Task]) -> None:
        if not self.stored:
            self.inner.expect(tasks)

    def run(self, tasks: Sequence[Task]) -> list[Outcome]:
        keys = [self._cache.key_of(task, self._mode) for task in tasks]
        is_stored = all(key in self.stored for key in keys)
        outcomes = [self.stored[key] for key in keys] if is_stored else self.inner.run(tasks)
        self._cache.counts[is_stored] += len(set(keys) - self._made.keys())
        self._made.update(zip(keys, outcomes, strict=True))
        return outcomes

    def settle(self, has_failed: bool) -> None:
        """Stores the unit's outcomes, or bans them. Call it once the whole unit has been judged in this mode."""
        if has_failed or None in self._made or not all(map(self._cache.keeps, self._made.values())):
            self._cache.disk.ban(self._subject)
        elif self._made.keys() - self.stored.keys():
            self._cache.disk.put((self._subject, b"", self._made))


def _digest(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()[:16]
