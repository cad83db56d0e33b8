"""Joins the release table and the command line."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from gpuwheel.core.errors import InputError
from gpuwheel.wheels.config.decode import located
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.release import ReleaseSettings
from gpuwheel.wheels.config.release_values import check_release, check_tag_name


@dataclass(frozen=True)
class PublishOptions:
    """What the command line asks for."""

    folder: Path
    index: str | None = None
    check_url: str | None = None
    github: bool = False
    rolling: str | None = None
    static_index: str | None = None
    tag: str | None = None
    dry_run: bool = False
    require_receipts: bool = False
    allow_dirty: bool = False
    trial_only: bool = False


def release_settings(config: Config, request: PublishOptions) -> ReleaseSettings:
    """A destination on the command line replaces all of the table's, so that a test goes nowhere else.

    The table's own index keeps its trial index in front of it.
    """
    settings = config.table.release or ReleaseSettings()
    _check_options(request, settings.tag)

    if request.index or request.github or request.rolling or request.static_index:
        is_same_index = request.index == settings.index
        settings = msgspec.structs.replace(
            settings,
            index=request.index,
            check_url=settings.check_url if is_same_index else None,
            quota=settings.quota if is_same_index else None,
            trial_index=settings.trial_index if is_same_index and request.index else None,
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
    if request.trial_only and not settings.trial_index:
        raise InputError("there is no trial index", where="--trial-only", remedy="Set release.trial-index.")
    if request.check_url and not settings.index:
        raise InputError("there is no index to check", where="--check-url", remedy="Give --index too.")
    return msgspec.structs.replace(settings, check_url=request.check_url or settings.check_url)


def _check_options(request: PublishOptions, tag_pattern: str) -> None:
    """Hold the options to the rules of the table's keys."""
    given = ReleaseSettings(
        index=request.index,
        check_url=request.check_url,
        rolling=request.rolling,
        static_index=request.static_index,
        tag=tag_pattern,
    )
    check_release(given, packages=(), prefix="--")
    if request.tag is not None:
        with located("--tag"):
            check_tag_name(request.tag)
