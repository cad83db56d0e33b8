"""Checks the release settings, whether they come from the table or from the options of `publish`."""

import re
from collections.abc import Callable, Sequence
from urllib.parse import urlsplit

from gpuwheel.core.errors import InputError
from gpuwheel.wheels.config.decode import located
from gpuwheel.wheels.config.packages import Package, normalised
from gpuwheel.wheels.config.release import PYPI, ReleaseSettings
from gpuwheel.wheels.config.tags import version_in
from gpuwheel.wheels.config.values import parse_size


def check_release(settings: ReleaseSettings, packages: Sequence[Package], prefix: str) -> None:
    """Refuse invalid release settings. An error's location is `prefix` plus the key, so `--` names an option."""
    checks: list[tuple[str, str | None, Callable[[str], object]]] = [
        ("index", settings.index, _check_index),
        ("check-url", settings.check_url, check_url),
        ("trial-index", settings.trial_index, lambda url: _check_trial_index(url, settings.index)),
        ("trial-check-url", settings.trial_check_url, check_url),
        ("quota", settings.quota, parse_size),
        ("tag", settings.tag, _check_pattern),
        ("tag-package", settings.tag_package, lambda name: check_package(name, packages)),
        ("rolling", settings.rolling, lambda tag: _check_rolling(tag, [settings.tag, *settings.tags.values()])),
        ("static-index", settings.static_index, _check_folder),
        ("static-index-url", settings.static_index_url, check_url),
        ("files-url", settings.files_url, check_url),
    ]
    for name, form in settings.tags.items():
        checks.append((f"tags.{name}", name, lambda package: check_package(package, packages)))
        checks.append((f"tags.{name}", form, _check_pattern))
    for key, value, check in checks:
        if value is not None:
            with located(prefix + key):
                check(value)


def check_url(text: str) -> None:
    """Refuse anything but a plain http or https URL. Messages never repeat the value, which may hold a password."""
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


def _check_index(text: str) -> None:
    """Refuse an index that is neither `pypi` nor an upload URL."""
    if text == PYPI:
        return
    if "://" not in text:
        raise InputError("is neither `pypi` nor a URL", remedy="Any other index is named by its upload URL.")
    check_url(text)


def _check_trial_index(url: str, index: str | None) -> None:
    check_url(url)
    if url.rstrip("/") == (index or "").rstrip("/"):
        raise InputError("is the same as release.index", remedy="Name another index, or remove the key.")


def _check_pattern(text: str) -> None:
    if text.count("{version}") != 1:
        raise InputError(f"{text!r} must hold {{version}} once", remedy='Write it like "v{version}".')


def check_package(name: str, packages: Sequence[Package]) -> None:
    """Refuse a name that none of the repository's packages has."""
    names = [normalised(package.name) for package in packages if package.name]
    if normalised(name) not in names:
        raise InputError(f"no package is named {name!r}", remedy=f"The packages are {', '.join(names) or 'unnamed'}.")


def check_tag_name(text: str) -> None:
    """Refuse a name that git does not allow for a tag."""
    if not text or re.search(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|^[-./]|/\.|[./]$|\.lock$", text):
        raise InputError(f"{text!r} cannot name a tag", remedy="Use letters, digits, dots and hyphens.")


def _check_rolling(tag: str, forms: Sequence[str]) -> None:
    """Refuse a rolling tag that is invalid, or that matches the pattern of a release's tag."""
    check_tag_name(tag)
    if any(version_in(tag, form) for form in forms):
        raise InputError(f"{tag} is the tag of a release, which must never move", remedy='Use a word, like "nightly".')


def _check_folder(text: str) -> None:
    if not text.strip() or "\0" in text:
        raise InputError(f"{text!r} cannot name a folder", remedy='Write it like "site".')
