"""The package index that pip is configured with, as uv takes it. uv reads none of pip's settings."""

import configparser
import os
import sys
from pathlib import Path

from platformdirs import site_config_dir, user_config_path

from difftest._data.errors import IncompleteError, UsageError, read_text

# For each of pip's settings, uv's variable, and what separates several values in it.
_VARIABLES = {
    "index-url": ("UV_INDEX_URL", " "),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
}
_UV_INDEXES = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_CONFIG_FILE")


def for_uv() -> tuple[dict[str, str], list[str]]:
    """pip's settings as variables and flags for uv, unless the user has configured an index for uv itself.

    Variables are used where uv has them, since a password in a flag would show in the list of processes.
    """
    configured = (
        path.is_file() and b"index" in path.read_bytes() for path in _in_config_folders("uv", "uv.toml")
    )
    if any(map(os.environ.get, _UV_INDEXES)) or any(configured):
        return {}, []
    settings = _pip_settings()
    # pip passes over a folder that is missing, and uv would fail on it. uv also runs in another folder.
    links = map(os.path.expanduser, settings.get("find-links", "").split())
    usable = (link for link in links if "://" in link or os.path.exists(link))
    settings["find-links"] = " ".join(link if "://" in link else os.path.abspath(link) for link in usable)
    variables = {
        variable: separator.join(settings[name].split())
        for name, (variable, separator) in _VARIABLES.items()
        if settings.get(name)
    }
    if settings.get("extra-index-url"):
        # pip takes the best version of all its indexes. uv would stop at the first that has the name.
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    if settings.get("cert"):
        variables["SSL_CERT_FILE"] = os.path.expanduser(settings["cert"])
    if settings.get("proxy"):
        variables |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), settings["proxy"])
    is_offline = configparser.ConfigParser.BOOLEAN_STATES.get(settings.get("no-index", "").lower(), False)
    flags = ["--no-index"] if is_offline else []
    return {name: value for name, value in variables.items() if name not in os.environ}, flags


def _pip_settings() -> dict[str, str]:
    """As for `pip install`: a later file wins, its section `install` over `global`, and the environment over all."""
    parser = configparser.RawConfigParser(strict=False)
    parser.optionxform = lambda name: name.lower().replace("_", "-").removeprefix("--")  # type: ignore[assignment]
    for path in filter(Path.is_file, _pip_files()):
        try:
            parser.read_string(read_text(path), str(path))
        except (configparser.Error, UsageError) as error:
            raise IncompleteError(
                f"pip's configuration names the package index, and cannot be read: {error}"
            ) from None
    sections = (parser[name] for name in ("global", "install") if name in parser)
    settings = {name: value for section in sections for name, value in section.items()}
    given = {
        name[4:].lower().replace("_", "-"): value for name, value in os.environ.items() if name[:4] == "PIP_"
    }
    return {name: value.strip() for name, value in (*settings.items(), *given.items()) if value.strip()}


def _pip_files() -> list[Path]:
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    *system, user = _in_config_folders("pip", "pip.conf")
    users = [] if os.path.isfile(named) else [Path.home() / ".pip/pip.conf", user]
    return [*system, Path("/etc/pip.conf"), *users, Path(sys.prefix, "pip.conf"), Path(named)]


def _in_config_folders(tool: str, name: str) -> list[Path]:
    """The file's places in the system's configuration folders, and last in the user's."""
    system = [*site_config_dir(tool, multipath=True).split(os.pathsep), *["/etc/uv"] * (tool == "uv")]
    return [*(Path(folder, name) for folder in system), user_config_path(tool) / name]
