"""The keys of `[tool.gpuwheel.api]`."""

from gpuwheel.wheels.config.section import ConfigSection


class ApiSettings(ConfigSection, frozen=True):
    """The [API check](api-check.md)."""

    check: bool = True
    """Whether the generated pipeline has a job for the check."""
    against: str = "release"
    """The [baseline](api-check.md): `release`, `merge-base`, `index`, a git ref, a wheel or `name==version`.
    `--against` replaces it.
    """
    accept: tuple[str, ...] = ()
    """Globs for the names whose breaks are intended. `--accept` adds to them. One that matches nothing gets a warning.
    """
