"""The checksums of a run's scripts, bug reports and page. A file that has none, or another, is the user's."""

import contextlib
import hashlib
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from difftest._data.files import DRAFTS, Replacement, append_lines, replace_file, writing
from difftest._source.scripts import DATA_FILE, SCRIPT
from difftest._store.ownership import (
    FINDING,
    LEDGER,
    MODEL,
    MODEL_FILES,
    OF_A_FINDING,
    PAGE,
    files_of_findings,
    files_of_run,
)

_END_OF_A_REPORT = re.compile(rb"\n## Environment\n\n(- [^\n]*: [^\n]* on [^\n]*\n)*\n?\Z")


def checksum_of(content: bytes) -> str:
    # A copy through Windows or git may have changed the line ends.
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def numbered(name: str, number: int) -> str:
    """The name for a file whose own is taken: repro.py, then repro.2.py."""
    return name if number == 1 else name.replace(".", f".{number}.", 1)


def data_of(script: str) -> str:
    """The path of the arrays that go with a script."""
    path = PurePosixPath(script)
    return str(path.with_name(path.name.replace("repro", "arrays").removesuffix(".py") + ".npz"))


class Ledger:
    """Paths are relative to the run's folder."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._path = folder, folder / LEDGER
        self._checksums: dict[str, set[str]] = defaultdict(set)
        self._is_stored = self._path.is_file() and not self._path.is_symlink()
        if self._is_stored:
            for line in self._path.read_bytes().splitlines():
                with contextlib.suppress(TypeError, ValueError):
                    name, checksum = json.loads(line)
                    self._checksums[name].add(checksum)
        else:
            for path in _unedited_without_checksums(folder):
                self._checksums[path.relative_to(folder).as_posix()].add(checksum_of(path.read_bytes()))

    def is_users(self, name: str) -> bool:
        """A script and its arrays work only together, so both are the user's once either is."""
        path = PurePosixPath(name)
        script = str(path.with_name(path.name.replace("arrays", "repro").replace(".npz", ".py")))
        is_paired = path.name.startswith(("repro.", "arrays.")) and OF_A_FINDING.fullmatch(path.name)
        return any(map(self._differs, {name, script, data_of(script)} if is_paired else {name}))

    def write_list(self, name: str, entries: Iterable[Mapping[str, object]]) -> None:
        """Writes a JSON list, with an entry on each line."""
        lines = ",\n".join(map(json.dumps, entries))
        self.write({name: f"[\n{lines}\n]\n".encode()})

    def is_edited(self, name: str) -> bool:
        return bool(self._checksums.get(name)) and self._differs(name)

    def _differs(self, name: str) -> bool:
        path = self.folder / name
        if not path.is_symlink() and not path.exists():
            return False
        checksums = self._checksums.get(name)
        with contextlib.suppress(OSError):
            if checksums and path.is_file() and not path.is_symlink():
                return checksum_of(path.read_bytes()) not in checksums
        return True

    def split(self) -> tuple[list[str], list[str]]:
        """The page, and the files of findings and of named architectures: difftest's, and then the user's."""
        paths = [
            path for path in sorted(self.folder.glob("findings/*/*")) if FINDING.fullmatch(path.parent.name)
        ]
        names = [
            path.relative_to(self.folder).as_posix()
            for path in [*paths, *self.folder.glob(PAGE)]
            if path.name != "__pycache__" and not path.match(DRAFTS)
        ]
        # The folder of models may have been the user's before, so only what difftest wrote there is looked at.
        written = (name for name, checksums in self._checksums.items() if checksums)
        names += [
            name
            for name in written
            if name.split("/")[0] in (MODEL, MODEL_FILES) and (self.folder / name).exists()
        ]
        users = dict.fromkeys(filter(self.is_users, names))
        return [name for name in names if name not in users], list(users)

    def free_name(self, name: str) -> str:
        """The name under which difftest writes this file, which is another if the user has taken its own."""
        path = PurePosixPath(name)
        names = (str(path.with_name(numbered(path.name, number))) for number in itertools.count(1))
        return next(name for name in names if not self.is_users(name))

    def write(self, files: Mapping[str, bytes]) -> None:
        """The checksums are stored first, so that a process that is killed here leaves no file without one."""
        self.store()
        with Replacement() as replacement:
            for name, content in files.items():
                with writing(self.folder / name):
                    (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                replacement.add(self.folder / name, [content])
            new = [(name, checksum_of(content)) for name, content in files.items()]
            append_lines(self._path, (json.dumps(entry) + "\n" for entry in new))
            for name, checksum in new:
                self._checksums[name].add(checksum)

    def write_script(self, subfolder: str, script: bytes, data: bytes | None) -> tuple[str, bytes]:
        """Returns the script's path and its text, which names its arrays."""
        name = self.free_name(f"{subfolder}/{SCRIPT}")
        own = PurePosixPath(data_of(name)).name.encode()
        script = re.sub(rb"(?<=with_name\(['\"])arrays(\.\d+)?\.npz", own, script)
        self.write({name: script} if data is None else {data_of(name): data, name: script})
        # A finding that is shrunk after all may no longer need the arrays that its first script did.
        if data is None:
            with writing(self.folder):
                (self.folder / data_of(name)).unlink(missing_ok=True)
        return name, script

    def clear(self) -> None:
        """Whatever is left is the user's from now on."""
        self._checksums.clear()
        self._store()

    def store(self) -> None:
        """Gives a run of an earlier release its ledger, while the times of its files still tell."""
        if not self._is_stored:
            self._store()

    def _store(self) -> None:
        entries = ((name, checksum) for name, own in self._checksums.items() for checksum in own)
        replace_file(self._path, (json.dumps(entry) + "\n" for entry in entries))
        self._is_stored = True


def _unedited_without_checksums(folder: Path) -> Iterator[Path]:
    """Earlier releases kept no ledger. Their files count as edited if their time or their content suggests it."""

    def content(path: Path) -> bytes:
        return path.read_bytes().replace(b"\r\n", b"\n") if path.is_file() else b""

    own = list(files_of_run(folder))
    if folder / PAGE in own and content(folder / PAGE).rstrip().endswith(b"</html>"):
        yield folder / PAGE
    for path in files_of_findings(folder):
        # Each was written before run.json, but for a cause's report, which causes.json follows.
        later = [folder / "run.json", *folder.glob("causes.json" if path.name == "cause.md" else "run.json")]
        if path.stat().st_mtime > max(file.stat().st_mtime for file in later):
            continue
        if path.name == SCRIPT:
            quoted = b"`python\n" + content(path).rstrip() + b"\n`"
            is_unedited = any(quoted in content(report) for report in path.parent.glob("*.md"))
        else:
            is_unedited = path.name in ("call.jsonl", DATA_FILE) or bool(
                _END_OF_A_REPORT.search(content(path))
            )
        if is_unedited:
            yield path
