"""Finds the checks and dtypes in which a user's kernel had to be compared, and was not."""

from collections import Counter, defaultdict

from difftest._data.results import Result, why_uncompared

MISSING = "Required comparisons are missing"
UNMET = "Had to be compared, and was not"
HOW_TO_ACCEPT = 'To accept that in a kernel of yours, write a rule with verdict = "unsupported", or give the case grad=False.'


class Required:
    def __init__(self) -> None:
        # Why results were not compared, with "" for those that were. The keys are op, spelling, target, check and
        # dtype, and then whether the sample is ordinary.
        self._reasons: dict[tuple[str, ...], dict[bool, Counter[str]]] = defaultdict(
            lambda: defaultdict(Counter)
        )

    def add(self, result: Result) -> None:
        if result.required:
            key = (result.op, result.spelling, result.target, result.check, result.dtype)
            reason = "" if result.compared or result.failing else why_uncompared(result)
            self._reasons[key][not result.edge][reason] += 1

    def unmet(self, is_whole: bool = True) -> list[str]:
        """A line for each required comparison that was not made.

        One that has only edge samples is reported only if `is_whole`, since another shard may have its ordinary samples.
        """
        lines = []
        for (op, spelling, target, check, dtype), by_sample in sorted(self._reasons.items()):
            # A kernel that handles only an empty tensor, say, has not been compared in that dtype.
            reasons = by_sample.get(True) or (by_sample.get(False) if is_whole else None)
            if reasons and "" not in reasons:
                commonest = max(sorted(reasons), key=reasons.__getitem__)
                what = f"{check} in {dtype}" if dtype else check
                lines.append(f"{op} as {spelling} on {target}, {what}, is {commonest}")
        return lines
