"""The keys of `[tool.gpuwheel.release]`."""

from typing import Literal

from gpuwheel.wheels.config.section import ConfigSection, Positive

PYPI = "pypi"
"""The value of `index` that stands for uv's default index."""


class ReleaseSettings(ConfigSection, frozen=True):
    """Where and how releases are [published](publishing.md)."""

    index: str | None = None
    """An upload URL, or `pypi` for uv's default, which `UV_PUBLISH_URL` can move."""
    check_url: str | None = None
    """The URL that pip takes as `--index-url`. Also `--check-url`.

    Default: `simple/` beside the upload URL, in place of any `legacy/`.
    """
    trial_index: str | None = None
    """The upload URL of an [index that gets a release first](releases.md#a-trial-index-first)."""
    trial_check_url: str | None = None
    """As `check-url`, for the trial index."""
    quota: str | None = None
    """The most that one project may hold on the index.

    Default: 10 GiB on PyPI, else none.
    """
    verify_seconds: Positive = 60
    """How long the index may take to list an upload."""
    github: bool = False
    """Whether a tag gets a GitHub release."""
    rolling: str | None = None
    """The tag of a pre-release that follows the default branch, such as `nightly`."""
    static_index: str | None = None
    """The folder of a PEP 503 index."""
    static_index_url: str | None = None
    """Where that folder is served. Earlier releases are read from there, and install lines name it."""
    files_url: str | None = None
    """Where the static index's links lead. `{tag}` stands for the tag.

    Default: copies in the folder.
    """
    tag: str = "v{version}"
    """The form of a release's tag."""
    tags: dict[str, str] = {}
    """For each package that is [released on its own](releases.md#a-tag-for-each-package), the form of its tag."""
    tag_package: str | None = None
    """The package whose version the tag names. The others keep their own.

    Default: every package.
    """
    environment: str = "release"
    """The GitHub environment of the job that publishes."""
    trial_environment: str = "trial"
    """The GitHub environment of the job that publishes to the trial index."""
    promote: Literal["on-request", "always"] | None = None
    """When a release [takes the files of an earlier run](releases.md#promoting-an-earlier-run).

    Default: never.
    """

    @property
    def publishes_tags(self) -> bool:
        return bool(self.index or self.trial_index or self.github or self.static_index)
