"""`--with` of `difftest model`. The wheels are made here, so only the test of a real NumPy needs an index."""

import itertools
import os
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from conftest import error_of
from difftest._data.errors import IncompleteError, UsageError
from difftest._models.options import model_options
from difftest._source.scripts import adding_packages
from difftest._workers import packages
from difftest._workers.backends import find

NET = """\
import torch
def make_model(): return torch.nn.Linear(4, 2)
def make_inputs(): return (torch.randn(3, 4),)
"""
WRONG_PORT = """\
import mindspore as ms
class Net(ms.nn.Dense):
    def construct(self, x): return super().construct(x) + 1
def make_model(): return Net(4, 2)
"""


@pytest.fixture
def asked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(NET)

    def options(given, backends="ms,ms@2.7.0,mindtorch,torch"):
        return model_options("net.py", {"ms": "net.py"}, None, given, 1, {"backends": backends})

    return options


def wheel(folder, name, version, *requires, source=None):
    path, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {line}\n" for line in requires)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{name}.py", source or f"version = {version!r}")
        archive.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}"
        )
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return path


@pytest.fixture
def index(tmp_path, monkeypatch):
    """A folder of wheels that is the only source of packages."""
    (folder := tmp_path / "index").mkdir()
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    return folder


@pytest.fixture
def interpreter(tmp_path, index, monkeypatch):
    """It has a framework that is on no index, and the newest of the two packages that the framework needs."""
    monkeypatch.setenv("DIFFTEST_CACHE", str(tmp_path / "cache"))
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    [site] = (tmp_path / "env").glob("lib/*/site-packages")
    wheel(index, "arrays", "1")
    wheel(index, "arrays", "2")
    wheel(index, "solvers", "1", "arrays")
    framework = wheel(tmp_path, "framework", "5", "arrays>=2", "solvers", "arrays>9; extra == 'more'")
    for path in (wheel(index, "arrays", "3"), wheel(index, "solvers", "2", "arrays>=3"), framework):
        zipfile.ZipFile(path).extractall(site)
    return packages.inspect(str(tmp_path / "env/bin/python"))


def added(interpreter, *wanted, **how):
    folder = packages.provide(interpreter, wanted, install=True, framework=["framework"], **how)
    return sorted(path.name.removesuffix(".dist-info") for path in folder.glob("*.dist-info"))


@pytest.mark.parametrize(
    "text",
    [
        "ms==2.0",
        "ms>=2",
        "ms~=2.0",
        "ms!=2",
        "ms===2",
        "ms[a]==2",
        "ms@https://example.org/a.whl?b=c",
        "ms; os_name=='posix'",
    ],
)
def test_a_requirement_is_never_taken_for_a_backends_name(asked, text):
    assert asked([text]).packages_for("torch") == [packages.requirement(text)]


def test_a_path_is_never_taken_for_a_backends_name(asked):
    Path("ms=new/project").mkdir(parents=True)
    options = asked(["ms=new/project", "ms=./ms=new"])
    assert options.packages_for("torch") == [os.path.abspath("ms=new/project")]
    assert options.packages_for("ms")[1:] == [os.path.abspath("ms=new")]


def test_each_backend_gets_its_own_packages_and_so_does_the_command_that_runs_it_again(asked):
    options = asked(["a==1", "ms=b==2", "MS@2.7.0 = b<2", "mindtorch=A==3", "torch=c"])
    assert {name: options.packages_for(name) for name in options.run.backends} == {
        "ms": ["a==1", "b==2"],
        "ms@2.7.0": ["a==1", "b<2"],
        "mindtorch": ["A==3"],
        "torch": ["a==1", "c"],
    }
    words = shlex.split(options.command("ms@2.7.0", "eager"))
    given = [value for flag, value in itertools.pairwise(words) if flag == "--with"]
    again = asked(given, words[words.index("--backends") + 1])
    assert [again.packages_for(name) for name in ("ms@2.7.0", "torch")] == [["a==1", "b<2"], ["a==1", "c"]]


def test_python_may_give_a_dict_by_backend(asked):
    assert (
        asked({"ms": ["b==2", "c"], "torch": "d"}).packages == asked(["ms=b==2", "ms=c", "torch=d"]).packages
    )


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("mindone=0.5.0", "PACKAGE==VERSION or BACKEND=PACKAGE"),
        ("torch=2.13.0", "PACKAGE==VERSION or BACKEND=PACKAGE"),
        ("ms=", "PACKAGE==VERSION or BACKEND=PACKAGE"),
        ("mindtorc=a", "Did you mean mindtorch"),
        ("mindnlp=a", "mindnlp, which is not among the backends"),
        ("ms=a b", "neither a path nor a requirement"),
        ("=a", "neither a path nor a requirement"),
    ],
)
def test_wrong_usage_is_explained(asked, text, told):
    with pytest.raises(UsageError, match=told):
        asked([text])


def test_installed_versions_are_kept_where_some_release_fits_them(interpreter, index):
    wheel(index, "library", "1", "arrays")
    wheel(index, "library", "2", "arrays<3")
    assert added(interpreter, "library") == ["library-1"]


def test_an_older_dependency_comes_first_on_the_path_with_what_must_change_for_it(interpreter, index):
    wheel(index, "library", "1", "arrays<3")
    folder = packages.provide(interpreter, ["library"], install=True, framework=["framework"])
    source = "import arrays, solvers, framework; print(arrays.version, solvers.version, framework.version)"
    command = [interpreter.path, "-I", "-c", f"{adding_packages(str(folder))}\n{source}"]
    assert subprocess.check_output(command, text=True).split() == ["2", "1", "5"]


@pytest.mark.parametrize("needs", ["arrays<2", "framework<5"])
def test_a_package_that_the_framework_cannot_run_with_is_refused(interpreter, index, needs, capfd):
    wheel(index, "framework", "4")
    wheel(index, "library", "1", needs)
    with pytest.raises(IncompleteError, match="could not install library"):
        added(interpreter, "library")
    assert needs in capfd.readouterr().err


BUILD_BACKEND = """\
import zipfile
def build_wheel(folder, *others, **more):
    with zipfile.ZipFile(f"{folder}/port-1-py3-none-any.whl", "w") as archive:
        archive.write("port.py")
        archive.writestr("port-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: port\\nVersion: 1\\n")
        archive.writestr("port-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        archive.writestr("port-1.dist-info/RECORD", "")
    return "port-1-py3-none-any.whl"
"""


def test_an_edit_of_a_project_folder_reaches_the_next_run(interpreter, tmp_path):
    (project := tmp_path / "port").mkdir()
    (project / "backend.py").write_text(BUILD_BACKEND)
    (project / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    for source in ("scale = 2", "scale = 1"):
        (project / "port.py").write_text(source)
        folder = packages.provide(interpreter, [str(project)], install=True, framework=["framework"])
        assert (folder / "port.py").read_text() == source


def test_an_excluded_dependency_is_left_out_and_a_preferred_version_taken(interpreter, index):
    wheel(index, "library", "1", "huge")
    wheel(index, "library", "2", "huge")
    assert added(interpreter, "library", excluded=["huge"], preferred={"library": "1"}) == ["library-1"]


@pytest.mark.slow
def test_every_backend_gets_the_same_version_and_mindtorch_gets_no_pytorch(cli, index, monkeypatch):
    python = find("mindtorch").provide(install=True)
    monkeypatch.setenv("DIFFTEST_CACHE", str(cli.folder / "cache"))
    wheel(index, "shared", "1")
    wheel(index, "shared", "2")
    wheel(index, "own", "1", "shared<2", "torch")
    cli.write({"net.py": f"import shared; assert shared.version == '1'\n{NET}"})
    flags = ("--python", f"mindtorch={python}", "--steps", 0, "--out", "run")
    done = cli("model", "net.py", "--with", "shared", "--with", "mindtorch=own", *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    folders = {name: Path(info["packages"]) for name, info in cli.json("run/run.json")["backends"].items()}
    assert {name: sorted(path.stem for path in folder.glob("*.py")) for name, folder in folders.items()} == {
        "mindtorch": ["own", "shared"],
        "torch": ["shared"],
    }


@pytest.mark.environments
def test_a_port_and_its_script_run_with_an_older_numpy_than_pytorch_has(cli):
    library = wheel(cli.folder, "library", "1", "numpy<2")
    check = "import numpy; assert numpy.__version__.startswith('{}.')\n"
    cli.write({"net.py": check.format(2) + NET, "port.py": f"import library; {check.format(1)}{WRONG_PORT}"})
    flags = ("--port", "ms=port.py", "--backends", "ms,torch", "--steps", 0, "--out", "run")
    done = cli("model", "net.py", "--with", f"ms={library.name}", *flags)
    assert done.returncode == 1, done.stdout + done.stderr
    finding = cli.finding()
    assert f"--with ms={library}" in finding["command"]
    assert error_of(cli.script(finding).stderr).startswith("AssertionError")
