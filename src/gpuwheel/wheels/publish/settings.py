"""Joins the release table and the command line, and checks the values."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from gpuwheel.core.errors import InputError
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.packages import normalised
from gpuwheel.wheels.config.release import ReleaseSettings
from gpuwheel.wheels.config.tags import version_in
from gpuwheel.wheels.config.values import parse_each, parse_size

PYPI = "pypi"


@dataclass(frozen=True)
class Request:
    """What the command line asks for."""

    folder: Path
    index: str | None = None
    check_url: str | None = None
    github: bool = False
    rolling: str | None = None
    static_index: str | None = None
    tag: str | None = None
    dry_run: bool = False


def release_settings(config: Config, request: Request) -> ReleaseSettings:
    """A destination on the command line replaces all of the table's, so that a trial goes nowhere else."""
    settings = config.table.release or ReleaseSettings()
    _check(settings, config)
    for flag, value, check in (
        ("--index", request.index, _check_index),
        ("--check-url", request.check_url, check_url),
        ("--rolling", request.rolling, lambda tag: _check_rolling(tag, settings.tag)),
        ("--static-index", request.static_index, _check_folder),
        ("--tag", request.tag, _check_tag_name),
    ):
        parse_each([] if value is None else [value], check, flag)

    if request.index or request.github or request.rolling or request.static_index:
        is_same_index = request.index == settings.index
        settings = msgspec.structs.replace(
            settings,
            index=request.index,
            check_url=settings.check_url if is_same_index else None,
            quota=settings.quota if is_same_index else None,
            github=request.github,
            rolling=request.rolling,
            static_index=request.static_index,
        )
    if not (settings.publishes_tags or settings.rolling):
        raise InputError(
            "names no destination",
            where=config.where("release"),
            remedy="Set index, github, rolling or static-index there, or give the option of that name.",
        )
    if request.check_url and not settings.index:
        raise InputError("there is no index to check", where="--check-url", remedy="Give --index too.")
    return msgspec.structs.replace(settings, check_url=request.check_url or settings.check_url)


def check_url(text: str) -> None:
    """The message never repeats the value, which may hold a password."""
    try:
        parts = urlsplit(text)
        is_address = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_address = False
    if not is_address or not re.fullmatch(r"[!-~]+", text):
        raise InputError("is not an http or https URL", remedy="Write the whole address, in ASCII without spaces.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError(
            "a URL with credentials, a query or a fragment is not taken, since URLs are printed",
            remedy="Put credentials in UV_PUBLISH_TOKEN, or in UV_PUBLISH_USERNAME and UV_PUBLISH_PASSWORD.",
        )


def _check(settings: ReleaseSettings, config: Config) -> None:
    for key, value, check in (
        ("index", settings.index, _check_index),
        ("check-url", settings.check_url, check_url),
        ("quota", settings.quota, parse_size),
        ("tag", settings.tag, _check_pattern),
        ("tag-package", settings.tag_package, lambda name: _check_package(name, config)),
        ("rolling", settings.rolling, lambda tag: _check_rolling(tag, settings.tag)),
        ("static-index", settings.static_index, _check_folder),
        ("static-index-url", settings.static_index_url, check_url),
        ("files-url", settings.files_url, check_url),
    ):
        parse_each([] if value is None else [value], check, config.where(f"release.{key}"))


def _check_index(text: str) -> None:
    if text == PYPI:
        return
    if "://" not in text:
        raise InputError("is neither `pypi` nor a URL", remedy="Any other index is named by its upload URL.")
    check_url(text)


def _check_pattern(text: str) -> None:
    if text.count("{version}") != 1:
        raise InputError(f"{text!r} must hold {{version}} once", remedy='Write it like "v{version}".')


def _check_package(name: str, config: Config) -> None:
    names = [normalised(package.name) for package in config.packages if package.name]
    if normalised(name) not in names:
        raise InputError(f"no package is named {name!r}", remedy=f"The packages are {', '.join(names) or 'unnamed'}.")


def _check_tag_name(text: str) -> None:
    if not text or re.search(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|^[-./]|/\.|[./]$|\.lock$", text):
        raise InputError(f"{text!r} cannot name a tag", remedy="Use letters, digits, dots and hyphens.")


def _check_rolling(tag: str, pattern: str) -> None:
    _check_tag_name(tag)
    if version_in(tag, pattern):
        raise InputError(f"{tag} is the tag of a release, which must never move", remedy='Use a word, like "nightly".')


def _check_folder(text: str) -> None:
    if not text.strip() or "\0" in text:
        raise InputError(f"{text!r} cannot name a folder", remedy='Write it like "site".')
