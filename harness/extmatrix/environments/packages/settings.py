"""Where packages come from. These are the machine's settings, never the matrix's."""

import configparser
import os
import re
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import quote

import yaml

from extmatrix.model.errors import MachineError
from extmatrix.system.credentials import conceal
from extmatrix.system.logs import scrub
from extmatrix.system.process import Command, capture, tool

_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def _home() -> Path:
    """A user with no home folder has no settings there. `Path.home` would raise."""
    return Path(os.path.expanduser("~"))  # noqa: PTH111


def _pip_setting(name: str) -> str:
    if value := os.environ.get(f"PIP_{name.upper().replace('-', '_')}"):
        return value
    folders = os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")
    user = os.environ.get("XDG_CONFIG_HOME") or _home() / ".config"
    files = [*(Path(folder, "pip/pip.conf") for folder in folders), Path("/etc/pip.conf")]
    files += [_home() / ".pip/pip.conf", Path(user, "pip/pip.conf")]
    files += [Path(sys.prefix, "pip.conf"), Path(os.environ.get("PIP_CONFIG_FILE", os.devnull))]
    parser = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error, UnicodeError):
        parser.read(files)
    values = (parser.get(section, name, fallback="") for section in ("install", "global"))
    return next(filter(None, values), "")


def _condarc() -> dict[str, object]:
    merged: dict[str, object] = {}
    home = [_home() / name for name in (".config/conda/.condarc", ".condarc", ".mambarc")]
    for path in (Path("/etc/conda/.condarc"), *home, Path(os.environ.get("CONDARC", os.devnull))):
        with suppress(OSError, yaml.YAMLError, TypeError, ValueError):
            merged.update(yaml.safe_load(path.read_bytes()) or {})
    return merged


def ca_bundle() -> str | None:
    candidates = [*map(os.environ.get, _CA_VARIABLES), _pip_setting("cert")]
    candidates.append(str(_condarc().get("ssl_verify", "")))
    return next((path for path in candidates if path and Path(path).is_file()), None)


def conda_channel() -> str:
    """conda-forge's URL, or its bare name where the machine sets no mirror."""
    if channel := os.environ.get("EXTMATRIX_CONDA_CHANNEL"):
        return channel
    condarc = _condarc()
    custom = condarc.get("custom_channels")
    base = custom.get("conda-forge") if isinstance(custom, dict) else None
    base = base or os.environ.get("CONDA_CHANNEL_ALIAS") or condarc.get("channel_alias")
    return conceal(f"{str(base).rstrip('/')}/conda-forge") if base else "conda-forge"


def network_variables() -> dict[str, str]:
    bundle = ca_bundle()
    return {"SSL_CERT_FILE": bundle} if bundle else {}


def uv(*arguments: str | Path, cwd: Path, **variables: str) -> Command:
    from uv import find_uv_bin

    quiet = {"UV_NO_PROGRESS": "1", "NO_COLOR": "1", "UV_PYTHON_DOWNLOADS": "never"}
    retries = {"UV_HTTP_RETRIES": os.environ.get("UV_HTTP_RETRIES", "5")}
    command = tool(find_uv_bin(), *arguments, cwd=cwd)
    # These would let the caller's shell change what a lock means.
    ours = ("UV_TORCH_BACKEND", "UV_CONSTRAINT", "UV_OVERRIDE", "UV_INDEX", "UV_EXTRA_INDEX_URL")
    env = {name: value for name, value in command.env.items() if name not in ours}
    return Command(command.argv, cwd, env | quiet | retries | network_variables() | variables)


def _ask_uv(pattern: str, requirement: str, *options: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in").write_text(requirement)
        options = ("--no-deps", "--no-header", "--no-cache", "--python", sys.executable, *options)
        _, output = capture(
            uv("pip", "compile", "in", *options, cwd=Path(folder), UV_HTTP_RETRIES="2")
        )
    if match := re.search(pattern, output):
        return match[1]
    raise MachineError(
        f"The index could not be reached: {scrub(output).strip()}",
        "Check the network, or name a mirror in EXTMATRIX_INDEX or EXTMATRIX_TORCH_INDEX.",
        "download-failed",
    )


def _plain_url(index: str) -> str:
    """uv also takes `name=url`, and then looks for a login in variables of that name."""
    named = re.fullmatch(r"([\w.-]+)=(\w+://)(.*)", index.strip())
    if not named:
        return index
    prefix = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', named[1].upper())}"
    login = [os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD")]
    if not any(login) or "@" in named[3].partition("/")[0]:
        return named[2] + named[3]
    return f"{named[2]}{':'.join(quote(part, safe='') for part in login)}@{named[3]}"


def configured_index() -> str | None:
    variables = ("EXTMATRIX_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL")
    named = next(filter(None, map(os.environ.get, variables)), _pip_setting("index-url"))
    return _plain_url(named) or None


@cache
def _uv_default_index() -> str:
    return _ask_uv(r"--index-url (\S+)", "", "--offline", "--emit-index-url")


def index() -> str:
    """PyPI or its mirror."""
    return conceal(configured_index() or _uv_default_index())


def extra_indexes() -> list[str]:
    named = [os.environ.get("UV_INDEX", ""), os.environ.get("UV_EXTRA_INDEX_URL", "")]
    urls = map(_plain_url, " ".join([*named, _pip_setting("extra-index-url")]).split())
    # pip passes over a local index that is not there; uv would stop.
    return [conceal(url) for url in urls if not url.startswith("file://") or Path(url[7:]).is_dir()]


@cache
def _uv_torch_index() -> str:
    options = ("--torch-backend", "cpu", "--emit-index-annotation")
    return _ask_uv(r"# from (\S+)/cpu\b", "torch", *options)


def torch_index(folder: str) -> str:
    """A folder of PyTorch's index, such as `cu128` or `nightly/cu130`."""
    root = os.environ.get("EXTMATRIX_TORCH_INDEX") or _uv_torch_index()
    return f"{root.rstrip('/')}/{folder}"
