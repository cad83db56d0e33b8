"""The keys of `[tool.gpuwheel.api]`."""

from gpuwheel.wheels.config.section import ConfigSection


class ApiSettings(ConfigSection, frozen=True):
    """Configures the [API check](api-check.md)."""

    check: bool = True
    """Adds the check to the pipeline."""
    against: str = "release"
    """Chooses the [baseline](api-check.md): `release`, `merge-base`, `index`, a git ref, a wheel or `name==version`.
    `--against` overrides it.
    """
    accept: tuple[str, ...] = ()
    """Accepts breaks in names matching these globs, plus `--accept`'s. Unmatched globs cause warnings."""
