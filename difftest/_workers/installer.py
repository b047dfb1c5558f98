"""Runs uv on the user's package sources, and apart from the settings of any project."""

import configparser
import hashlib
import os
import re
import ssl
import subprocess
import sys
import uuid
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

from difftest._workers import pip_settings

# These variables say where uv gets packages and Pythons, and how. The others, such as UV_OVERRIDE and
# UV_CONSTRAINT, say what to install or where, and were set for something else.
_INHERITED = re.compile(
    r"UV_(.*INDEX.*|.*MIRROR.*|.*CACHE.*|.*CONFIG.*|.*MANAGED_PYTHON|FIND_LINKS|TORCH_BACKEND|EXCLUDE_NEWER|OFFLINE"
    r"|HTTP_.*|INSECURE_HOST|NATIVE_TLS|SYSTEM_CERTS|KEYRING_PROVIDER|CREDENTIALS_DIR|CONCURRENT_.*|LINK_MODE"
    r"|LOCK_TIMEOUT|LIBC|PYTHON_(INSTALL_DIR|DOWNLOADS.*|PREFERENCE|SEARCH_PATH))"
)
_PATHS = ("UV_CACHE_DIR", "UV_CONFIG_FILE", "UV_PYTHON_INSTALL_DIR", "SSL_CERT_FILE")
_OWN_INDEX = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_CONFIG_FILE")
_BUNDLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
_PYPI = "https://pypi.org/simple"

# Variables are used where uv has them, since a password in a flag would show in the list of processes.
Settings = tuple[dict[str, str], list[str]]


def run(
    folder: Path, arguments: Sequence[str], variables: Mapping[str, str], **how: Any
) -> "subprocess.CompletedProcess[str]":
    """Runs uv in `folder`, which is kept for that. A UV_FIND_LINKS in `variables` adds to the user's."""
    folder.mkdir(parents=True, exist_ok=True)
    # uv takes settings from the nearest workspace, so this hides any project around the cache. Its `--no-config`
    # would also hide the user's own uv.toml, which may name a mirror.
    _write(folder / "pyproject.toml", b"[tool.uv.workspace]\n")
    inherited = {
        name: os.path.abspath(value) if name in _PATHS and value else value
        for name, value in os.environ.items()
        if not name.startswith("UV_") or _INHERITED.fullmatch(name)
    }
    follows_pip = arguments[0] == "pip" and not _has_own_index()
    pips, flags = _from_pip(folder, os.getcwd(), tuple(inherited.items())) if follows_pip else ({}, [])
    settings = inherited | pips
    links = ",".join(filter(None, (each.get("UV_FIND_LINKS") for each in (variables, settings))))
    settings |= {**variables, **({"UV_FIND_LINKS": links} if links else {})}
    return _uv(folder, [*arguments, *flags], settings, **how)


def _uv(
    folder: Path, arguments: list[str], variables: Mapping[str, str], **how: Any
) -> "subprocess.CompletedProcess[str]":
    from uv import find_uv_bin

    # `--quiet` still shows errors.
    return subprocess.run([find_uv_bin(), "--quiet", *arguments], cwd=folder, env=variables, text=True, **how)


def _has_own_index() -> bool:
    """Whether the user has configured an index for uv. It looks in the same places on Linux and macOS."""
    users = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    systems = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    files = (Path(folder, "uv", "uv.toml") for folder in (users, *systems, "/etc"))
    naming = re.compile(rb"^\s*(\[\[(pip\.)?index]]|(pip\.)?(index|(extra-)?index-url|no-index)\s*=)", re.M)
    return any(map(os.environ.get, _OWN_INDEX)) or any(
        naming.search(file.read_bytes()) for file in files if os.path.isfile(file)
    )


@cache
def _from_pip(folder: Path, cwd: str, environment: tuple[tuple[str, str], ...]) -> Settings:
    """pip's settings as uv takes them. What the user has set for uv itself is left as it is."""
    settings, inherited = pip_settings.read(), dict(environment)

    def added(variables: dict[str, str]) -> dict[str, str]:
        return {name: value for name, value in variables.items() if value and not inherited.get(name)}

    connection = added(_connection(settings)) | _certificates(folder, settings)
    if proxy := settings.get("proxy"):
        connection |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), proxy)

    def locations(name: str, default: str = "") -> list[str]:
        given = settings.get(name, default)
        # A comma would part the entries of UV_FIND_LINKS.
        return [_as_url(each, cwd).replace(",", "%2C") for each in given.split()]

    is_offline = configparser.ConfigParser.BOOLEAN_STATES.get(settings.get("no-index", "").lower(), False)
    indexes = [] if is_offline else [*locations("index-url", _PYPI), *locations("extra-index-url")]
    indexes, links = _readable(folder, indexes, locations("find-links"), inherited | connection)
    sources, flags = _sources(indexes, links)
    return connection | added(sources), flags


def _as_url(location: str, cwd: str) -> str:
    return location if "://" in location else Path(cwd, os.path.expanduser(location)).as_uri()


def _sources(indexes: list[str], links: list[str]) -> Settings:
    variables = {
        "UV_INDEX_URL": "".join(indexes[:1]),
        "UV_EXTRA_INDEX_URL": " ".join(indexes[1:]),
        "UV_FIND_LINKS": ",".join(links),
        # pip takes the best version of all its indexes. uv would stop at the first that has the name.
        "UV_INDEX_STRATEGY": "unsafe-best-match" if indexes[1:] else "",
    }
    return {name: value for name, value in variables.items() if value}, [] if indexes else ["--no-index"]


def _readable(
    folder: Path, indexes: list[str], links: list[str], variables: dict[str, str]
) -> tuple[list[str], list[str]]:
    """pip goes on without a source that it cannot read, and uv would fail, so each is tried alone."""
    if len(indexes) == 1 and not links:
        return indexes, links
    # No release fits, so uv reads the list of releases and nothing more.
    command = ["pip", "compile", "-", "--no-cache", f"--python={sys.executable}"]
    others = {name: value for name, value in variables.items() if not re.match("UV_(FIND|EXTRA_INDEX)", name)}

    def can_read(location: str) -> bool:
        sources, flags = _sources([location], []) if location in indexes else _sources([], [location])
        done = _uv(folder, command + flags, others | sources, input="pip==0.0.0", capture_output=True)
        if not done.returncode or "No solution found" in done.stderr:
            return True
        cause = " ".join(done.stderr.split()).removeprefix("error: ")
        message = f"Going on without {location}, as pip would: {cause}\n"
        sys.stderr.write(re.sub(r"(?<=://)[^/\s]*@", "", message))  # without a user or password
        return False

    with ThreadPoolExecutor() as threads:
        readable = dict(zip(indexes + links, threads.map(can_read, indexes + links), strict=True))
    return [*filter(readable.get, indexes)], [*filter(readable.get, links)]


def _connection(settings: Mapping[str, str]) -> dict[str, str]:
    client = settings.get("client-cert", "")
    return {
        "UV_INSECURE_HOST": " ".join(settings.get("trusted-host", "").split()),
        "UV_HTTP_RETRIES": settings.get("retries", ""),
        "UV_HTTP_TIMEOUT": str(int(float(settings["timeout"])) or 1) if "timeout" in settings else "",
        "UV_KEYRING_PROVIDER": "subprocess" if settings.get("keyring-provider") == "subprocess" else "",
        "SSL_CLIENT_CERT": client and os.path.abspath(os.path.expanduser(client)),
    }


def _certificates(folder: Path, settings: Mapping[str, str]) -> dict[str, str]:
    """pip trusts the system's authorities and those of several settings. uv takes one file, so they are joined."""
    named = [settings.get("cert"), *map(os.environ.get, _BUNDLES), ssl.get_default_verify_paths().cafile]
    paths = [Path(os.path.expanduser(name)) for name in dict.fromkeys(named) if name]
    files = [file for path in paths for file in (sorted(path.iterdir()) if os.path.isdir(path) else [path])]
    readable = (file.read_bytes() for file in files if os.path.isfile(file) and os.access(file, os.R_OK))
    if not (bundle := b"\n".join(readable)):
        return {}
    path = folder / f"authorities-{hashlib.sha256(bundle).hexdigest()[:16]}.pem"
    _write(path, bundle)
    return {"SSL_CERT_FILE": str(path)}


def _write(path: Path, content: bytes) -> None:
    """Another process may be reading the file, so it appears whole."""
    if not path.exists():
        partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}")
        partial.write_bytes(content)
        partial.rename(path)
