"""Real builds with uv, of a wheel made here so that they need no network."""

import os
import signal
import subprocess
import sys
import time
import zipfile
from dataclasses import replace

import pytest

from difftest._data.errors import IncompleteError
from difftest._workers import environments
from difftest.adapter import Environment
from difftest_backends.ms.runtime import NIGHTLY_ENVIRONMENT

BUILD = """\
import sys
from difftest._workers.environments import build
from difftest.adapter import Environment
print(build(Environment("tiny", (sys.argv[1],), (sys.executable,), "1 kB")))
"""
# A build backend that waits on a named pipe, while there is one.
SLOW_BACKEND = """\
import os, shutil
def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    if os.path.exists({gate!r}):
        open({gate!r}).read()
    return shutil.copy({wheel!r}, wheel_directory).rpartition("/")[2]
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DIFFTEST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("UV_OFFLINE", "1")


def wheel(folder, version="1"):
    path, info = folder / f"tiny-{version}-py3-none-any.whl", f"tiny-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("tiny.py", f"print({version})")
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: tiny\nVersion: {version}\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return path


def tiny(requirement, pythons=(sys.executable,)):
    return Environment("tiny", (str(requirement),), pythons, "1 kB")


def version_in(python):
    return subprocess.check_output([python, "-I", "-c", "import tiny"], text=True).strip()


class HeldBuild:
    """A build in another process, stopped in the middle of installing for the length of the `with`."""

    def __init__(self, folder):
        self.project, self.gate = folder / "project", folder / "gate"
        self.project.mkdir()
        os.mkfifo(self.gate)
        (self.project / "pyproject.toml").write_text(
            '[project]\nname = "tiny"\nversion = "1"\n'
            '[build-system]\nrequires = []\nbuild-backend = "slow"\nbackend-path = ["."]\n'
        )
        (self.project / "slow.py").write_text(
            SLOW_BACKEND.format(gate=str(self.gate), wheel=str(wheel(folder)))
        )
        self.process = self.start()

    def start(self):
        command, pipes = [sys.executable, "-c", BUILD, str(self.project)], subprocess.PIPE
        return subprocess.Popen(command, stdout=pipes, stderr=pipes, text=True, start_new_session=True)

    def __enter__(self):
        while True:
            try:
                self.writer = os.open(self.gate, os.O_WRONLY | os.O_NONBLOCK)
                break
            except OSError:  # no reader yet
                assert self.process.poll() is None, self.process.stderr.read()
                time.sleep(0.02)
        self.gate.unlink()
        return self

    def __exit__(self, *_):
        os.close(self.writer)


def test_a_build_says_what_it_downloads_and_happens_once(tmp_path, capfd):
    environment = tiny(wheel(tmp_path))
    assert environments.python_of(environment) is None
    python = environments.build(environment)
    assert version_in(python) == "1"
    assert "tiny-1-py3-none-any.whl and what they need: 1 kB" in capfd.readouterr().err
    assert environments.build(environment) == python
    assert capfd.readouterr() == ("", "")
    environments.remove("tiny")
    assert (environments.built(), python.exists()) == ({}, False)


def test_other_requirements_mean_another_build(tmp_path):
    environments.build(tiny(wheel(tmp_path)))
    newer = tiny(wheel(tmp_path, "2"))
    assert environments.python_of(newer) is None
    assert version_in(environments.build(newer)) == "2"


def test_the_next_python_is_tried(tmp_path):
    assert version_in(environments.build(tiny(wheel(tmp_path), ("3.99", sys.executable)))) == "1"
    with pytest.raises(IncompleteError, match=r"needs Python 3\.99"):
        environments.build(tiny(wheel(tmp_path, "2"), ("3.99",)))


def test_a_failed_build_leaves_nothing(tmp_path):
    with pytest.raises(IncompleteError, match="could not install"):
        environments.build(tiny(tmp_path / "tiny-3-py3-none-any.whl"))
    assert not environments.folder_of("tiny").exists()


def test_a_killed_build_is_never_used_and_is_done_again(tmp_path):
    with HeldBuild(tmp_path) as held:
        os.killpg(held.process.pid, signal.SIGKILL)
        held.process.communicate()
    assert (environments.folder_of("tiny") / "bin" / "python").exists()
    assert environments.python_of(tiny(held.project)) is None
    assert version_in(environments.build(tiny(held.project))) == "1"


def test_a_second_build_waits_for_the_first_and_takes_its_work(tmp_path):
    with HeldBuild(tmp_path) as held:
        second = held.start()
        assert "Waiting for another build" in second.stderr.readline()
    python, _ = held.process.communicate(timeout=120)
    assert second.communicate(timeout=120) == (python, "")
    assert version_in(python.strip()) == "1"


def test_a_cache_that_cannot_be_made_says_how_to_choose_another(tmp_path):
    (tmp_path / "cache").write_text("")
    with pytest.raises(IncompleteError, match="set DIFFTEST_CACHE"):
        environments.build(tiny(wheel(tmp_path)))


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """The address of an index that has the wheel, and that only pip will be told of."""
    (project := tmp_path / "simple/tiny").mkdir(parents=True)
    name = wheel(project, "7").name
    (project / "index.html").write_text(f'<a href="{name}">{name}</a>')
    for variable in [
        name for name in os.environ if name.startswith("PIP_") or ("UV_" in name and "INDEX" in name)
    ]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return project.parent.as_uri()


@pytest.mark.parametrize("told", ["variable", "file", "users-file"])
def test_the_index_that_pip_is_configured_with_is_used(tmp_path, monkeypatch, mirror, told):
    if told == "variable":
        monkeypatch.setenv("PIP_INDEX_URL", mirror)
    else:
        path = tmp_path / ("any.ini" if told == "file" else "config/pip/pip.conf")
        path.parent.mkdir(parents=True, exist_ok=True)
        text = f"[global]\r\nindex-url = file:///nowhere\r\n\r\n[install]\r\nIndex_URL = {mirror} \r\n"
        path.write_text(text, encoding="utf-8")
        monkeypatch.setenv("PIP_CONFIG_FILE", str(path) if told == "file" else "")
    assert version_in(environments.build(tiny("tiny==7"))) == "7"


def test_uvs_own_index_comes_before_pips(monkeypatch, mirror):
    monkeypatch.setenv("PIP_INDEX_URL", "file:///nowhere")
    monkeypatch.setenv("UV_DEFAULT_INDEX", mirror)
    assert version_in(environments.build(tiny("tiny==7"))) == "7"


def test_a_withdrawn_nightly_is_named_with_the_ways_on(monkeypatch, mirror):
    monkeypatch.setenv("PIP_INDEX_URL", mirror)
    with pytest.raises(
        IncompleteError, match=r"only on the nightly .*--python mindtorch=PATH.*--backends mindnlp,torch"
    ):
        environments.build(replace(NIGHTLY_ENVIRONMENT, pythons=(sys.executable,)))
