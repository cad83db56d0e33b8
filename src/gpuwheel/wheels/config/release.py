"""The keys of `[tool.gpuwheel.release]`."""

from gpuwheel.wheels.config.section import Positive, Section

PYPI = "pypi"
"""The value of `index` that stands for uv's default index."""


class ReleaseSettings(Section, frozen=True):
    """Where and how releases are [published](publishing.md)."""

    index: str | None = None
    """An upload URL, or `pypi` for uv's default, which `UV_PUBLISH_URL` can move."""
    check_url: str | None = None
    """The URL that pip takes as `--index-url`. Also `--check-url`.

    Default: `simple/` beside the upload URL, in place of any `legacy/`.
    """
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
    tag_package: str | None = None
    """The package whose version the tag names. The others keep their own.

    Default: every package.
    """
    environment: str = "release"
    """The GitHub environment of the job that publishes."""

    @property
    def publishes_tags(self) -> bool:
        return bool(self.index or self.github or self.static_index)
