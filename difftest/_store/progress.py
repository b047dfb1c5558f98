"""progress.jsonl, which lists the parts of a run that are whole. A part is one target's results for one unit."""

import contextlib
import itertools
import json
from dataclasses import replace

from difftest._store.run_reader import StoredRun
from difftest._store.seals import seal_of_part

Part = tuple[str, str]


def line_for(part: Part, seal: str) -> str:
    return json.dumps([*part, seal]) + "\n"


def whole_parts(run: StoredRun) -> dict[Part, str]:
    """The seal of each part whose results are all there. Any other is to be run again."""
    listed, seals, known = _listed(run), dict[Part, str](), set[Part]()
    for part, group in itertools.groupby(
        as_cut_short(run).results(), lambda result: (result.unit, result.part)
    ):
        results = list(group)
        # A part is written at once, so one that comes in two pieces has been meddled with.
        seals[part] = "" if part in seals else seal_of_part(results)
        known.update([part] * any(result.known for result in results))
    whole = {part: seal for part, seal in listed.items() if seal == seals.get(part, seal_of_part([]))}
    if run.info.seals or run.damage():
        return whole
    # The first release listed parts without seals. Of those, the last may be cut short, and one with a known result
    # may rest on a rule that has changed since. The others are kept.
    return whole | {
        part: seals[part] for part in list(seals)[:-1] if listed.get(part, "") is None and part not in known
    }


def as_cut_short(run: StoredRun) -> StoredRun:
    """The same run, with a reader that passes over a last line of results that was cut short."""
    return StoredRun(run.folder, replace(run.info, state="interrupted"))


def _listed(run: StoredRun) -> dict[Part, str | None]:
    listed: dict[Part, str | None] = {}
    with contextlib.suppress(FileNotFoundError), (run.folder / "progress.jsonl").open("rb") as file:
        for line in file:
            with contextlib.suppress(TypeError, ValueError):
                unit, target, *seal = json.loads(line)
                listed[unit, target] = seal[0] if seal else None
    return listed
