"""Real builds with uv, of tiny wheels, from an index that the test serves on loopback."""

import contextlib
import functools
import http.server
import os
import socket
import ssl
import subprocess
import sys
import threading
import zipfile

import pytest

from difftest._data.errors import IncompleteError
from difftest._workers import environments, overlay, packages, pip_settings
from difftest._workers.backends import find
from difftest.adapter import Environment

pytestmark = pytest.mark.slow
CERTIFICATES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR")


def wheel(folder, name, version, *requires):
    folder.mkdir(parents=True, exist_ok=True)
    path, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {line}\n" for line in requires)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{name}.py", f"version = {version!r}")
        archive.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}"
        )
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return path


class Handler(http.server.SimpleHTTPRequestHandler):
    """Serves a folder, whose listings are a simple index. A path under /status/N/ gets that status."""

    def send_head(self):
        if self.path.startswith("/status/"):
            return self.send_error(int(self.path.split("/")[2]))
        return super().send_head()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(folder, context=None):
    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"{'https' if context else 'http'}://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    """The address of the only source, which has tiny 1 and 2. The cache lies inside the project `tmp_path`."""
    for name in list(os.environ):
        if name.startswith(("UV_", "PIP_")) or name in CERTIFICATES or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    for version in "12":
        wheel(tmp_path / "index/tiny", "tiny", version)
    monkeypatch.chdir(tmp_path)
    with serving(tmp_path / "index") as address:
        variables = {
            "DIFFTEST_CACHE": tmp_path / "cache",
            "UV_CACHE_DIR": tmp_path / "uv",
            "XDG_CONFIG_HOME": tmp_path / "config",
            "XDG_CONFIG_DIRS": tmp_path / "system",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": address,
            "PIP_RETRIES": 0,
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        yield address


@pytest.fixture
def down():
    """The address of a port that is ours, and on which nothing listens."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


def built(requirement="tiny==1"):
    python = environments.build(Environment("tiny", (requirement,), (sys.executable,), "1 kB"))
    return subprocess.check_output(
        [python, "-I", "-c", "import tiny; print(tiny.version)"], text=True
    ).strip()


# Settings that were meant for something else

OVERRIDE = 'override-dependencies = ["tiny==2"]\n'
PROJECT = '[project]\nname = "theirs"\nversion = "1"\nrequires-python = ">=3.99"\n'


@pytest.mark.parametrize(
    ("file", "text", "cache"),
    [
        ("pyproject.toml", f"{PROJECT}[tool.uv]\n{OVERRIDE}", "cache"),
        ("pyproject.toml", f"{PROJECT}[tool.uv]\n{OVERRIDE}", "."),
        ("pyproject.toml", f'[tool.uv]\n{OVERRIDE}[tool.uv.workspace]\nmembers = ["*/*"]\n', "cache"),
        ("pyproject.toml", '[tool.uv]\nconstraint-dependencies = ["tiny>1"]\n', "cache"),
        ("uv.toml", '[pip]\ntarget = "elsewhere"\n', "cache"),
        ("uv.toml", 'required-version = "<0.1"\n', "cache"),
        ("uv.toml", "not TOML", "cache"),
        (".python-version", "3.99\n", "cache"),
    ],
)
def test_a_project_around_the_cache_has_no_say(tmp_path, monkeypatch, file, text, cache):
    (tmp_path / file).write_text(text)
    monkeypatch.setenv("DIFFTEST_CACHE", cache)
    assert built() == "1"
    assert (tmp_path / file).read_text() == text


def test_variables_that_choose_what_uv_installs_have_no_say(tmp_path, monkeypatch):
    (pins := tmp_path / "pins.txt").write_text("tiny==2\n")
    for name in ("UV_OVERRIDE", "UV_CONSTRAINT", "UV_EXCLUDE"):
        monkeypatch.setenv(name, str(pins))
    monkeypatch.setenv("UV_REQUIRE_HASHES", "1")
    monkeypatch.setenv("UV_PROJECT", str(tmp_path))
    (tmp_path / "pyproject.toml").write_text(f"[tool.uv]\n{OVERRIDE}")
    assert built() == "1"


@pytest.mark.parametrize("is_uvs", [True, False])
def test_the_users_own_uv_toml_counts_if_it_names_an_index(tmp_path, monkeypatch, index, down, is_uvs):
    (tmp_path / "config/uv").mkdir(parents=True)
    text = f'[[index]]\nurl = "{index}"\ndefault = true\n' if is_uvs else "# no index is named here\n"
    (tmp_path / "config/uv/uv.toml").write_text(text)
    monkeypatch.setenv("PIP_INDEX_URL", down if is_uvs else index)
    assert built() == "1"


# Settings that pip accepts


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("EXTRA_INDEX_URL", "{down}/simple"),
        ("EXTRA_INDEX_URL", "{index}/status/401 {index}/status/403 {index}/status/503"),
        ("EXTRA_INDEX_URL", "missing {folder}/missing"),
        ("FIND_LINKS", "missing {folder}/missing {down}/wheels/ {index}/status/404"),
    ],
)
def test_a_source_that_cannot_be_read_is_passed_over(tmp_path, monkeypatch, index, down, setting, value):
    monkeypatch.setenv(f"PIP_{setting}", value.format(down=down, index=index, folder=tmp_path.as_uri()))
    assert built() == "1"


def test_a_main_index_that_is_down_is_named_without_its_password(monkeypatch, index, down, capfd):
    monkeypatch.setenv("PIP_INDEX_URL", down.replace("//", "//me:secret@"))
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", index)
    assert built() == "1"
    said = capfd.readouterr().err
    assert f"Going on without {down}" in said and "secret" not in said


def test_the_only_index_being_down_fails_the_build(monkeypatch, down, capfd):
    monkeypatch.setenv("PIP_INDEX_URL", down)
    with pytest.raises(IncompleteError, match="could not install tiny"):
        built()
    assert down in capfd.readouterr().err


@pytest.mark.parametrize(("setting", "value"), [("FIND_LINKS", "a,b/tiny"), ("EXTRA_INDEX_URL", "a,b")])
def test_the_best_version_of_all_sources_is_taken(tmp_path, monkeypatch, setting, value):
    path = wheel(tmp_path / "a,b/tiny", "tiny", "3")
    (path.parent / "index.html").write_text(f'<a href="{path.name}">{path.name}</a>')
    monkeypatch.setenv(f"PIP_{setting}", value)
    assert built("tiny") == "3"


def test_settings_that_change_what_pip_config_prints_hide_nothing(tmp_path, monkeypatch, index, down):
    text = f"[global]\nquiet = 2\nuser = true\ntimeout = 60.5\nindex-url = {down}\n[install]\nindex-url = {index}\n"
    (tmp_path / "pip.ini").write_text(text)
    monkeypatch.setenv("PIP_CONFIG_FILE", "pip.ini")
    monkeypatch.delenv("PIP_INDEX_URL")
    (tmp_path / "pip.py").write_text("raise SystemExit(1)")
    assert built() == "1"


def test_pip_conf_is_found_where_pip_has_it_on_macos(tmp_path, monkeypatch):
    (folder := tmp_path / "Library/Application Support/pip").mkdir(parents=True)
    (folder / "pip.conf").write_text("[global]\ntrusted-host = from-the-library\n")
    # pip chooses its folders by this name. What needs the real system is imported first.
    hook = "import sys, sysconfig, urllib.request; sysconfig.get_config_vars(); sys.platform = 'darwin'"
    (tmp_path / "sitecustomize.py").write_text(hook)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("PIP_CONFIG_FILE", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    assert pip_settings.read()["trusted-host"] == "from-the-library"


@pytest.mark.parametrize("text", ["index-url = no section", "[global]\ntimeout = soon"])
def test_a_pip_conf_that_pip_refuses_is_an_error(tmp_path, monkeypatch, text):
    (tmp_path / "pip.ini").write_text(text)
    monkeypatch.setenv("PIP_CONFIG_FILE", "pip.ini")
    with pytest.raises(IncompleteError, match=r"pip\.ini|timeout"):
        built()


@pytest.fixture(scope="module")
def authorities(tmp_path_factory):
    """A folder with two authorities, and a server's certificate from `ours`."""
    folder = tmp_path_factory.mktemp("authorities")
    (folder / "empty.cnf").write_text("[req]\ndistinguished_name = none\n[none]\n")

    def certificate(name, *more):
        command = "openssl req -x509 -config empty.cnf -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run([*command.split(), *files, *more], cwd=folder, check=True, capture_output=True)

    for name in ("ours", "other"):
        certificate(name, "-addext", "basicConstraints=critical,CA:TRUE")
    certificate("server", "-CA", "ours.pem", "-CAkey", "ours.key", "-addext", "subjectAltName=IP:127.0.0.1")
    return folder


@pytest.mark.parametrize(
    "trusted",
    [
        {"REQUESTS_CA_BUNDLE": "ours"},
        {"CURL_CA_BUNDLE": "ours"},
        {"PIP_CERT": "ours", "SSL_CERT_FILE": "other"},
        {"PIP_CERT": "other", "SSL_CERT_FILE": "ours"},
        {"PIP_CERT": "other", "REQUESTS_CA_BUNDLE": "other"},
    ],
    ids=str,
)
def test_an_index_is_trusted_just_if_a_setting_names_its_authority(
    tmp_path, monkeypatch, authorities, trusted
):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(authorities / "server.pem", authorities / "server.key")
    for name, authority in trusted.items():
        monkeypatch.setenv(name, os.path.relpath(authorities / f"{authority}.pem"))
    with serving(tmp_path / "index", context) as address:
        monkeypatch.setenv("PIP_INDEX_URL", address)
        if "ours" in trusted.values():
            assert built() == "1"
        else:
            with pytest.raises(IncompleteError, match="could not install"):
                built()


# Packages that are installed, and on no index


@pytest.fixture
def python(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    [site] = (tmp_path / "env").glob("lib/*/site-packages")
    for package in [
        ("torch", "2.13.0+cpu", "helper", "tiny; extra == 'more'"),
        ("helper", "1.0.dev3", "vendors @ file:///gone/vendors-1-py3-none-any.whl"),
        ("vendors", "1"),
        ("incomplete", "1", "never_installed", "not a requirement"),
        ("odd", "unversioned"),
        ("arrays", "2"),
        ("nightly_dev", "3.dev1"),
        ("pytest", "9"),
    ]:
        zipfile.ZipFile(wheel(tmp_path / "private", *package)).extractall(site)
    wheel(tmp_path / "index/arrays", "arrays", "1")
    wheel(tmp_path / "index/torch", "torch", "2.13.0", "cuda")
    wheel(tmp_path / "index/nightly", "nightly", "4")
    return str(tmp_path / "env/bin/python")


def added(python, *wanted):
    framework = ["torch", "nightly", "nightly-dev"]
    folder = packages.provide(packages.inspect(python), wanted, install=True, framework=framework)
    return sorted(path.name.removesuffix(".dist-info") for path in folder.glob("*.dist-info"))


@pytest.mark.parametrize(
    ("needs", "also"),
    [
        (["torch>=2"], []),
        (["torch==2.13.0+cpu", "helper", "vendors", "incomplete", "nightly"], []),
        (["torch[more]==2.13.0"], ["tiny-2"]),
        (["torch", "helper", "vendors", "arrays<2"], ["arrays-1"]),
    ],
    ids=str,
)
def test_a_package_may_need_what_is_installed_and_on_no_index(tmp_path, python, needs, also):
    wheel(tmp_path / "index/library", "library", "1", *needs)
    assert added(python, "library") == sorted(["library-1", *also])


def test_a_package_that_needs_another_build_of_the_framework_is_refused(tmp_path, python, capfd):
    wheel(tmp_path / "index/library", "library", "1", "torch==2.13.0+cu128")
    with pytest.raises(IncompleteError, match="could not install library"):
        added(python, "library")
    assert "2.13.0+cu128" in capfd.readouterr().err


def test_exec_takes_such_a_package_and_a_wheel_of_an_installed_one(tmp_path, python):
    wheel(tmp_path / "index/library", "library", "1", "torch", "vendors")
    wanted = ["library", str(tmp_path / "private/vendors-1-py3-none-any.whl")]
    variables = overlay.variables(find("numpy").adapter, python, wanted, install=True)
    command = [python, "-c", "import library, torch; print(library.version, torch.version)"]
    assert subprocess.check_output(command, env=variables, text=True).split() == ["1", "2.13.0+cpu"]
