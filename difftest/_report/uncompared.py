"""What a run did not compare, in words and not as the frameworks' errors."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from difftest._data.arrays import COMPLEXES, INTEGERS
from difftest._data.results import Result
from difftest._data.sentences import first_sentences, listed
from difftest._report.text import counted, some

_MAX_REASONS = 20_000  # distinct ones, by op and backend
_DTYPE = "dtype"


class Uncompared:
    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str, str]] = Counter()  # by op, backend and reason
        self._refused: dict[tuple[str, str], set[str]] = defaultdict(set)  # dtypes, by op and backend
        self._taken: dict[tuple[str, str], set[str]] = defaultdict(set)

    def add(self, result: Result) -> None:
        place = result.op, result.backend
        if result.compared:
            self._taken[place].add(result.dtype)
        if result.verdict not in ("unsupported", "skipped"):
            return
        if result.lacks == _DTYPE:
            self._refused[place].add(result.dtype)
        key = (
            *place,
            _DTYPE if result.lacks == _DTYPE else result.reason or first_sentences(result.message, 110),
        )
        if key in self._counts or len(self._counts) < _MAX_REASONS:
            self._counts[key] += 1

    def __bool__(self) -> bool:
        return bool(self._counts)

    def lines(self, most: int) -> Iterator[str]:
        """The commonest reasons first, each with its ops and backends."""
        totals, places = Counter[str](), defaultdict[str, list[tuple[str, str]]](list)
        for (op, backend, reason), count in self._counts.most_common():
            words = self._lacking_dtypes(op, backend) if reason == _DTYPE else f": {reason}"
            totals[words] += count
            places[words].append((op, backend))
        for words, count in totals.most_common(most):
            ops, backends = (dict.fromkeys(names) for names in zip(*places[words], strict=True))
            words = words.replace(" has ", " have ", len(ops) > 1 and words.startswith(" has "))
            yield f"{some(ops, 3)} on {listed(list(backends))}{words} ({counted(count, 'result')})"
        if rest := totals.most_common()[most:]:
            yield f"and {counted(sum(count for _, count in rest), 'result')} for {counted(len(rest), 'other reason')}"

    def _lacking_dtypes(self, op: str, backend: str) -> str:
        """A dtype that was refused in one call and compared in another is lacking only in some mixes or arguments."""
        taken = self._taken[op, backend]
        if lacking := self._refused[op, backend] - taken - {""}:
            return f" has no kernel for {listed(_named(lacking, taken), 'or')}"
        return " has no kernel for some mixes of dtypes"


def _named(dtypes: set[str], taken: Iterable[str]) -> list[str]:
    """Integers and complex numbers are named as a whole, unless one of them was compared."""
    names = {dtype: dtype for dtype in sorted(dtypes, key=lambda dtype: ("float" not in dtype, dtype))}
    for members, name in ((INTEGERS, "integers"), (COMPLEXES, "complex numbers")):
        if len(dtypes.intersection(members)) > 1 and not set(members).intersection(taken):
            names |= {dtype: name for dtype in members if dtype in dtypes}
    return list(dict.fromkeys(names.values()))
