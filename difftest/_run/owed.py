"""The findings that `--failed` owes an answer for. They stay owed until a rerun has compared them all again."""

from dataclasses import dataclass

from difftest._data.options import Options

_NARROWING = ("backends", "devices", "modes", "checks", "dtypes")


@dataclass(frozen=True)
class Owed:
    calls: str  # the text of their call file
    options: Options  # under which they showed
    backends: set[str]  # on which they showed


def covers(later: Options, earlier: Options) -> bool:
    """Whether the later options compare, of the same calls, all that the earlier ones did."""
    if later.shard or later.self_check < earlier.self_check or later.inductor < earlier.inductor:
        return False
    # An empty list means all.
    lists = ((getattr(later, name), getattr(earlier, name)) for name in _NARROWING)
    return all(not now or (before and {*before} <= {*now}) for now, before in lists)
