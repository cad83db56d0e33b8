"""The base of every table in `[tool.gpuwheel]`."""

from typing import Annotated

import msgspec

Positive = Annotated[int, msgspec.Meta(ge=1)]


class ConfigSection(msgspec.Struct, frozen=True, rename="kebab", omit_defaults=True, kw_only=True):
    """A table of settings. Its keys are the names of its fields, with hyphens for underscores."""
