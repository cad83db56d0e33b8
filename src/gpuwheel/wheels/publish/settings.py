"""Combines `[tool.gpuwheel.release]` with the options of `gpuwheel publish`."""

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
    """The options of `gpuwheel publish`."""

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


def release_settings(config: Config, options: PublishOptions) -> ReleaseSettings:
    """Return the configured release settings, with the command line's options applied.

    If the command line names any destination, no configured one is used, so that a try-out cannot reach the real index.
    The configured check URL, quota and trial index belong to the configured index, and apply only to it.
    """
    settings = config.table.release or ReleaseSettings()
    _check_options(options, settings.tag)

    if options.index or options.github or options.rolling or options.static_index:
        if options.index != settings.index:
            settings = msgspec.structs.replace(settings, check_url=None, quota=None, trial_index=None)
        elif not options.index:
            settings = msgspec.structs.replace(settings, trial_index=None)
        settings = msgspec.structs.replace(
            settings,
            index=options.index,
            github=options.github,
            rolling=options.rolling,
            static_index=options.static_index,
        )

    if not (settings.publishes_tags or settings.rolling):
        raise InputError(
            "names no destination",
            where=config.where("release"),
            remedy="Set index, github, rolling or static-index there, or give the option of that name.",
        )
    if options.trial_only and not settings.trial_index:
        raise InputError("there is no trial index", where="--trial-only", remedy="Set release.trial-index.")
    if options.check_url and not settings.index:
        raise InputError("there is no index to check", where="--check-url", remedy="Give --index too.")
    return msgspec.structs.replace(settings, check_url=options.check_url or settings.check_url)


def _check_options(options: PublishOptions, tag_pattern: str) -> None:
    """Check the options by the same rules as the configuration's keys."""
    given = ReleaseSettings(
        index=options.index,
        check_url=options.check_url,
        rolling=options.rolling,
        static_index=options.static_index,
        tag=tag_pattern,
    )
    check_release(given, packages=(), prefix="--")
    if options.tag is not None:
        with located("--tag"):
            check_tag_name(options.tag)
