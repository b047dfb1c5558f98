"""The life of a run, whatever it compares: open its folder, mark what is known, conclude, seal, and exit."""

import contextlib
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Self

from difftest._data.folders import folders_here
from difftest._data.manifests import INTERRUPTED, JUDGING, RunInfo, RunKind
from difftest._data.options import Options
from difftest._data.outcomes import Target
from difftest._report.coverage import note_uncompared
from difftest._report.posting import folders_named
from difftest._report.tally import Ending
from difftest._run.conclusion import Conclusion
from difftest._store.ledger import Ledger
from difftest._store.ownership import MODEL, check_run_folder
from difftest._store.rules import Rule
from difftest._store.run_reader import StoredRun
from difftest._store.run_writer import RunWriter
from difftest._triage.known import Known


def new_info(options: Options, kind: RunKind, more_folders: Iterable[str] = ()) -> RunInfo:
    """`more_folders` hold inputs that the options do not name."""
    folders = folders_here([*folders_named(options), *more_folders])
    now = datetime.now(UTC).isoformat(timespec="seconds")
    reference = str(Target(options.reference))
    return RunInfo(
        options=options, kind=kind, reference=reference, started=now, judging=JUDGING, folders=folders
    )


def checked_out_folder(options: Options, kind: RunKind, more_inputs: Iterable[str] = ()) -> Path | None:
    """The folder that `--out` names. It is refused if the run would overwrite the user's files or its own inputs."""
    if not options.out:
        return None
    inputs = [*options.selection, *options.cases, *options.known_files, *more_inputs]
    # A run of one named architecture has a model.json too.
    listed = [MODEL] if kind == "model" and not Ledger(Path(options.out)).is_users(MODEL) else []
    check_run_folder(Path(options.out), inputs, kind, listed)
    return Path(options.out)


class ActiveRun:
    """A run that is being made. Its clock starts at once, and `with` locks its folder: `out`, or else a new one."""

    def __init__(self, info: RunInfo, out: Path | None, rules: Sequence[Rule] = ()) -> None:
        self.info, self._out, self._rules = info, out, list(rules)
        self._started = time.monotonic()
        info.state = "running"

    def __enter__(self) -> Self:
        self.writer = RunWriter(self._out)
        self.stored = StoredRun(self.writer.folder, self.info)
        return self

    def __exit__(self, *_: object) -> None:
        self.writer.close()

    @cached_property
    def known(self) -> Known:
        """Marks results as known. Rules depend on versions, so it is first used once the backends have started."""
        return Known(self._rules, self.info.backends)

    @contextlib.contextmanager
    def comparing(self) -> Iterator[None]:
        """The block in which results are added. Ctrl-C ends only the block, so that the results so far are kept."""
        try:
            yield
            self.info.state = "finished"
        except KeyboardInterrupt:
            self.info.state = "interrupted"
        finally:
            self.writer.stop_adding()

    @cached_property
    def conclusion(self) -> Conclusion:
        """The counts and findings of the stored results. It is first used once they are all stored."""
        return Conclusion(self.writer, self.stored)

    def note_gaps(
        self, is_whole: bool = True, unmet: Iterable[str] = (), ops: set[str] | None = None
    ) -> None:
        """Notes what had to be compared and was not, and the backends on which nothing was.

        `is_whole` is false for a part of a plan, such as a shard. `ops` are the planned ones, where they are known.
        """
        tally = self.conclusion.tally
        self.info.unmet = list(dict.fromkeys([*tally.required.unmet(is_whole), *unmet]))
        note_uncompared(self.info, tally, ops)

    @property
    def exit_code(self) -> int:
        return self.conclusion.tally.exit_code(self.info) if self.info.state == "finished" else INTERRUPTED

    def seal(self) -> Ending:
        """Writes the findings and their causes, and last run.json with the checksums of the other files."""
        info = self.info
        info.exit = self.exit_code
        findings, causes = self.conclusion.write()
        info.used_rules = sorted(self.known.used.union(info.used_rules))
        # A merged run comes with the time that its shards took.
        info.seconds = info.seconds or round(time.monotonic() - self._started, 1)
        self.writer.finish(info)
        return Ending(self.stored, self.conclusion.tally, findings, causes, info.exit)
