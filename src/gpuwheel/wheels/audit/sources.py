"""Turns what the user names into local files: a path, a folder of wheels, a URL, or `name==version`."""

import re
import sys
import tempfile
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.tags import sys_tags

from gpuwheel.core import limits, progress, web
from gpuwheel.core.digests import file_digest
from gpuwheel.core.errors import InputError
from gpuwheel.core.wording import some_of
from gpuwheel.wheels.audit.findings import matches_glob
from gpuwheel.wheels.formats.contents import files_below
from gpuwheel.wheels.formats.model import MalformedError
from gpuwheel.wheels.formats.reader import has_binary_name
from gpuwheel.wheels.formats.wheels import WheelName, is_wheel

_RELEASE = re.compile(r"[A-Za-z0-9][\w.-]*\s*==\s*[\w.!+*-]+")


@dataclass(frozen=True)
class AuditInput:
    path: Path
    label: str
    is_published: bool = False


def resolve(text: str, downloads: Path, match: str | None = None) -> list[AuditInput]:
    """`match` is a glob that chooses among a release's wheels. Downloads go below `downloads`."""
    if text.startswith(("http://", "https://")):
        return [AuditInput(_download(text, downloads), _without_secrets(text))]
    path = Path(text)
    if path.is_dir():
        return [AuditInput(each, str(each)) for each in _wheels_and_their_neighbours(path) or [path]]
    if path.exists():
        return [AuditInput(path, str(path))]
    if _RELEASE.fullmatch(text):
        files = [_from_index(url, downloads, sha256) for url, sha256 in _release_wheels(text, match)]
        return [AuditInput(file, file.name, is_published=True) for file in files]
    raise InputError(
        "there is no such file or folder",
        where=text,
        remedy="Give a wheel, a binary, a folder, a URL or name==version.",
    )


def _wheels_and_their_neighbours(folder: Path) -> list[Path]:
    """Return nothing for a folder that is to be read as one thing, such as an installed package."""
    # The audit of the folder as a whole then reports why it cannot be listed.
    with suppress(MalformedError, OSError):
        entries = sorted(folder.iterdir())
        if wheels := list(filter(is_wheel, entries)):
            return wheels + [each for each in entries if has_binary_name(each.name) or each.suffix.lower() == ".a"]
        # CI unpacks each artifact into a folder of its own.
        below = files_below(folder)
        if not any(has_binary_name(each.name) for each in below):
            return list(filter(is_wheel, below))
    return []


def _release_wheels(requirement: str, match: str | None) -> list[tuple[str, str | None]]:
    wheels = _ask_uv(requirement)
    if not match:
        return [wheels[max(wheels, key=_fitness)]]
    chosen = [name for name in wheels if matches_glob(name, match)]
    if not chosen:
        raise InputError(f"no wheel of {requirement} matches {match!r}", remedy=f"It has {some_of(wheels, 20)}.")
    return [wheels[name] for name in chosen]


def _ask_uv(requirement: str) -> dict[str, tuple[str, str | None]]:
    """List a release's wheels for every platform. uv knows the user's indexes and their protocols."""
    from gpuwheel.core import process
    from gpuwheel.toolkits.uv import uv_environment, uv_program

    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "wanted.in").write_text(requirement, encoding="utf-8")
        command = [uv_program(), "pip", "compile", "wanted.in", "--quiet", "--universal", "--no-deps"]
        command += ["--only-binary", ":all:", "--format", "pylock.toml", "--python", sys.executable]
        failure = ""
        # uv lists only wheels for the given Python or later ones, and none if the release needs a later one.
        for minor in range(8, 18):
            try:
                answer = process.capture(
                    [*command, "--python-version", f"3.{minor}"],
                    env=uv_environment(),
                    cwd=Path(scratch),
                )
            except process.CommandError as error:
                failure = error.detail
                if "Python" not in failure:
                    break
                continue
            wheels = [wheel for package in tomllib.loads(answer)["packages"] for wheel in package.get("wheels", ())]
            if found := {
                _file_name(each["url"]): (each["url"], each.get("hashes", {}).get("sha256"))
                for each in wheels
                if "url" in each
            }:
                return found
    raise InputError(f"found no wheel of {requirement}", detail=failure, remedy="Check the name and the version.")


def _fitness(file_name: str) -> tuple[bool, bool]:
    """Prefer a wheel that this machine would install, and then one for Linux on x86-64."""
    name = WheelName.parse(file_name)
    return bool(name and not name.tags.isdisjoint(sys_tags())), "linux" in file_name and "x86_64" in file_name


def _file_name(url: str) -> str:
    name = re.split(r"[/\\]", unquote(urlsplit(url).path))[-1]
    return name if name.strip(".") and "\0" not in name else "download"


def _without_secrets(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _from_index(url: str, downloads: Path, sha256: str | None) -> Path:
    """An index may be a folder of this machine, whose files are read where they are."""
    from urllib.request import url2pathname

    from gpuwheel.toolkits.index_logins import with_login
    from gpuwheel.toolkits.uv import uv_environment

    if url.startswith("file:"):
        return Path(url2pathname(urlsplit(url).path))
    return _download(with_login(url, uv_environment()), downloads, sha256)


def _download(url: str, downloads: Path, sha256: str | None = None) -> Path:
    path = Path(tempfile.mkdtemp(dir=downloads), _file_name(url))
    try:
        web.retrying(lambda: _save(url, path))
    except web.WebError as error:
        raise _download_error(url, error.message) from error

    stated = re.search(r"#sha256=(\w+)$", url)
    expected = sha256 or (stated[1] if stated else None)
    if expected and (found := file_digest(path)) != expected.lower():
        raise _download_error(url, f"its sha256 is {found}, not {expected}")
    return path


def _save(url: str, path: Path) -> None:
    with web.opened(url, {}) as response, path.open("wb") as file:
        length = web.length_of(response)
        _check_size(url, length or 0)
        with progress.task(f"Downloading {path.name}", length) as advance:
            for chunk in web.chunks_of(response):
                file.write(chunk)
                advance(file.tell())
                _check_size(url, file.tell())


def _check_size(url: str, size: int) -> None:
    if size > limits.DOWNLOAD_BYTES:
        raise _download_error(url, f"it is larger than the limit of {limits.DOWNLOAD_BYTES // 2**30} GiB")


def _download_error(url: str, cause: str) -> InputError:
    return InputError(
        f"cannot be downloaded: {cause}",
        where=url.rpartition("@")[2].partition("?")[0],
        remedy="Check the address and the network, or download it yourself and give the file.",
    )
