"""The keys of `[tool.gpuwheel.release]`."""

from typing import Literal

from gpuwheel.wheels.config.section import ConfigSection, Positive

PYPI = "pypi"
"""The value of `index` that stands for uv's default index."""


class ReleaseSettings(ConfigSection, frozen=True):
    """Configures how releases are [published](publishing.md)."""

    index: str | None = None
    """Uploads to this URL. `pypi` means uv's default, which `UV_PUBLISH_URL` overrides."""
    check_url: str | None = None
    """Verifies uploads at this URL, pip's `--index-url`. `--check-url` overrides it.

    Default: the upload URL, minus `legacy/`, plus `simple/`.
    """
    trial_index: str | None = None
    """Sets the upload URL of an [index that gets a release first](releases.md#a-trial-index-first)."""
    trial_check_url: str | None = None
    """Sets the trial index's `check-url`."""
    quota: str | None = None
    """Limits a project's size on the index.

    Default: 10 GiB on PyPI, else none.
    """
    verify_seconds: Positive = 60
    """Waits this long for uploads to appear."""
    github: bool = False
    """Creates a GitHub release for each tag."""
    rolling: str | None = None
    """Names a pre-release tag, like `nightly`, that follows the default branch."""
    static_index: str | None = None
    """Writes a PEP 503 index into this folder."""
    static_index_url: str | None = None
    """Says where that folder is served, for install commands and reading earlier releases."""
    files_url: str | None = None
    """Points the static index's links here, expanding `{tag}`.

    Default: copies in the folder.
    """
    tag: str = "v{version}"
    """Sets the pattern of release tags."""
    tags: dict[str, str] = {}
    """Sets the tag pattern of each package [released on its own](releases.md#a-tag-for-each-package)."""
    tag_package: str | None = None
    """Requires only this package's version to match the tag.

    Default: every package.
    """
    environment: str = "release"
    """Names the publishing job's GitHub environment."""
    trial_environment: str = "trial"
    """Names the trial job's GitHub environment."""
    promote: Literal["on-request", "always"] | None = None
    """Decides when a release [takes the files of an earlier run](releases.md#promoting-an-earlier-run).

    Default: never.
    """

    @property
    def publishes_tags(self) -> bool:
        """Whether any destination takes tagged releases. The rolling pre-release does not count."""
        return bool(self.index or self.trial_index or self.github or self.static_index)
