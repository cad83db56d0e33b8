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
    """A local file or folder to audit."""

    path: Path
    label: str
    """The name that the report shows for it."""
    is_published: bool = False
    """Whether it came from a package index."""


@dataclass(frozen=True)
class _IndexWheel:
    """A wheel that a package index offers."""

    url: str
    sha256: str | None


def resolve(text: str, downloads: Path, match: str | None = None) -> list[AuditInput]:
    """Return the local files that a path, a URL or `name==version` stands for, downloading them if necessary.

    Downloads go below `downloads`. `match` is a glob that chooses among a release's wheels.
    """
    if text.startswith(("http://", "https://")):
        return [AuditInput(_download(text, downloads), _without_secrets(text))]

    path = Path(text)
    if path.is_dir() and (files := _separate_files_in(path)):
        return [AuditInput(file, str(file)) for file in files]
    if path.exists():
        return [AuditInput(path, str(path))]

    if _RELEASE.fullmatch(text):
        files = [_fetch_from_index(wheel, downloads) for wheel in _choose_wheels(text, match)]
        return [AuditInput(file, file.name, is_published=True) for file in files]
    raise InputError(
        "there is no such file or folder",
        where=text,
        remedy="Give a wheel, a binary, a folder, a URL or name==version.",
    )


def _separate_files_in(folder: Path) -> list[Path]:
    """Return the wheels in a folder, and the binaries beside them, which are audited one by one.

    The list is empty for a folder that is to be audited as a whole, such as an installed package.
    """
    # If the folder cannot be listed, its audit as a whole reports why.
    with suppress(MalformedError, OSError):
        entries = sorted(folder.iterdir())
        wheels = [entry for entry in entries if is_wheel(entry)]
        if wheels:
            binaries = [entry for entry in entries if has_binary_name(entry.name) or entry.suffix.lower() == ".a"]
            return wheels + binaries

        # CI unpacks each artifact into a folder of its own.
        files = files_below(folder)
        if not any(has_binary_name(file.name) for file in files):
            return [file for file in files if is_wheel(file)]
    return []


def _choose_wheels(requirement: str, match: str | None) -> list[_IndexWheel]:
    """Return a release's wheels that match a glob, or without a glob the one that suits the running system best."""
    wheels = _list_release(requirement)
    if not match:
        return [wheels[max(wheels, key=_preference)]]

    chosen = [wheel for name, wheel in wheels.items() if matches_glob(name, match)]
    if not chosen:
        raise InputError(f"no wheel of {requirement} matches {match!r}", remedy=f"It has {some_of(wheels, 20)}.")
    return chosen


def _list_release(requirement: str) -> dict[str, _IndexWheel]:
    """Return a release's wheels for every platform, by file name. This asks uv, which knows the user's indexes."""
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
            if wheels := _wheels_in_lock(answer):
                return wheels
    raise InputError(f"found no wheel of {requirement}", detail=failure, remedy="Check the name and the version.")


def _wheels_in_lock(text: str) -> dict[str, _IndexWheel]:
    """Return the wheels that a pylock.toml lists with a URL, by file name."""
    wheels = {}
    for package in tomllib.loads(text)["packages"]:
        for wheel in package.get("wheels", ()):
            if "url" in wheel:
                sha256 = wheel.get("hashes", {}).get("sha256")
                wheels[_file_name(wheel["url"])] = _IndexWheel(wheel["url"], sha256)
    return wheels


def _preference(file_name: str) -> tuple[bool, bool]:
    """Return a sort key that prefers a wheel which the running Python would install, then one for Linux on x86-64."""
    name = WheelName.parse(file_name)
    is_installable = name is not None and not name.tags.isdisjoint(sys_tags())
    is_linux_x86_64 = "linux" in file_name and "x86_64" in file_name
    return is_installable, is_linux_x86_64


def _file_name(url: str) -> str:
    """Return the last part of a URL's path, or `download` if that is not a safe name for a file."""
    name = re.split(r"[/\\]", unquote(urlsplit(url).path))[-1]
    if not name.strip(".") or "\0" in name:
        return "download"
    return name


def _without_secrets(url: str) -> str:
    """Return a URL without its login, query and fragment, so that it can be shown."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _fetch_from_index(wheel: _IndexWheel, downloads: Path) -> Path:
    """Download a wheel with the index's login, and return its path. A wheel of a local index is read where it is."""
    from urllib.request import url2pathname

    from gpuwheel.toolkits.index_logins import with_login
    from gpuwheel.toolkits.uv import uv_environment

    if wheel.url.startswith("file:"):
        return Path(url2pathname(urlsplit(wheel.url).path))
    return _download(with_login(wheel.url, uv_environment()), downloads, wheel.sha256)


def _download(url: str, downloads: Path, sha256: str | None = None) -> Path:
    """Download a file to a new folder below `downloads`, and check it against `sha256` or the URL's `#sha256=`."""
    path = Path(tempfile.mkdtemp(dir=downloads), _file_name(url))
    try:
        web.retrying(lambda: _save(url, path))
    except web.WebError as error:
        raise _download_error(url, error.message) from error

    if not sha256 and (fragment := re.search(r"#sha256=(\w+)$", url)):
        sha256 = fragment[1]
    if sha256:
        actual = file_digest(path)
        if actual != sha256.lower():
            raise _download_error(url, f"its sha256 is {actual}, not {sha256}")
    return path


def _save(url: str, path: Path) -> None:
    """Make one attempt to write a URL's contents to a file, showing progress, and stop at the size limit."""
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
    """Return the error for a failed download. It shows the URL without its login and its query."""
    return InputError(
        f"cannot be downloaded: {cause}",
        where=url.rpartition("@")[2].partition("?")[0],
        remedy="Check the address and the network, or download it yourself and give the file.",
    )
