"""Reads and writes wheel variants: labels in file names, `variant.json`, and an index's `NAME-VERSION-variants.json`.

The format follows the drafts of PEP 825 and PEP 850, which may still change. No other module knows it.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import msgspec

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.gpus.cuda import Version, dotted
from gpuwheel.wheels.formats.model import MalformedError

FILE_NAME = "variant.json"
NULL_LABEL = "null"
"""The label of the variant without properties, which fits every machine."""
UV_OPTIONS = ("--preview-features", "wheel-variants")
"""The options without which uv ignores variants."""

_SCHEMA = "https://variants-schema.wheelnext.dev/peps/850/v0.2.0.json"
_NVIDIA = "nvidia"
_PROVIDER = {
    "requires": ["nvidia-variant-provider"],
    "plugin-api": "nvidia_variant_provider.plugin:NvidiaVariantPlugin",
}
_ARCHITECTURES = "sm_arch"
_OLDEST_CUDA = "cuda_version_lower_bound"
# Before the label stand three tags, of which the first never starts with a digit, unlike a build number.
_LABELLED = re.compile(r"([^-]+-[^-]+(?:-\d[^-]*)?-[^-\d][^-]*-[^-]+-[^-]+)-([0-9a-z_.]+)(\.whl)")

Properties = dict[str, dict[str, list[str]]]
"""The values of each feature, by namespace."""


@dataclass(frozen=True)
class NvidiaProperties:
    """The driver and the GPUs that a variant requires, in the terms of NVIDIA's variant provider."""

    oldest_cuda: Version | None = None
    """The CUDA version that the driver has to support."""
    real: tuple[int, ...] = ()
    """Compute capabilities. Each also stands for the later ones of its major version."""
    virtual: tuple[int, ...] = ()
    """Major versions of compute capabilities. Each stands for all of its own, and ranks below the real ones."""

    @classmethod
    def read(cls, properties: Properties) -> "NvidiaProperties":
        """Parse the `nvidia` namespace of a variant's properties. Values that the provider never offers are ignored."""
        features = properties.get(_NVIDIA, {})
        bounds = []
        for value in features.get(_OLDEST_CUDA, []):
            if match := re.fullmatch(r"(\d{1,2})(?:\.(\d{1,2}))?", value):
                bounds.append((int(match[1]), int(match[2] or 0)))

        architectures = " ".join(features.get(_ARCHITECTURES, []))
        return cls(
            oldest_cuda=min(bounds, default=None),
            real=tuple(map(int, re.findall(r"\b(\d{2,3})_real\b", architectures))),
            virtual=tuple(map(int, re.findall(r"\b(\d{1,2})0_virtual\b", architectures))),
        )

    @property
    def names_gpus(self) -> bool:
        """Whether the variant is restricted to certain GPUs."""
        return bool(self.real or self.virtual)

    def admits(self, capability: int) -> bool:
        """Return whether an installer takes the variant for a GPU, given a driver that is new enough."""
        major = capability // 10
        if not self.names_gpus or major in self.virtual:
            return True
        return any(real // 10 == major and real <= capability for real in self.real)

    def as_properties(self) -> Properties:
        """Return these properties as `variant.json` spells them. This is the inverse of `read`."""
        features = {}
        if self.oldest_cuda:
            features[_OLDEST_CUDA] = [dotted(self.oldest_cuda)]
        if self.names_gpus:
            real = [f"{capability}_real" for capability in self.real]
            virtual = [f"{major}0_virtual" for major in self.virtual]
            features[_ARCHITECTURES] = sorted(real + virtual)

        if not features:
            return {}
        return {_NVIDIA: features}


class _Document(msgspec.Struct):
    """The part of `variant.json` that gpuwheel reads."""

    variants: dict[str, Properties]


def split_label(file_name: str) -> tuple[str, str]:
    """Return a wheel's file name without its variant label, and the label, which is empty for an ordinary wheel."""
    if match := _LABELLED.fullmatch(file_name):
        stem, label, suffix = match.groups()
        return stem + suffix, label
    return file_name, ""


def with_label(file_name: str, label: str) -> str:
    """Return a wheel's file name with a variant label added."""
    return f"{file_name.removesuffix('.whl')}-{label}.whl"


def index_file_name(wheel_name: str) -> str:
    """Return the name of the file that lists the variants of a wheel's release."""
    project, version, _ = wheel_name.split("-", 2)
    return f"{project}-{version}-variants.json"


def encode(variants: Mapping[str, Properties]) -> bytes:
    """Return the JSON that describes variants by label: a wheel's `variant.json` has one, an index's file all."""
    document = {
        "$schema": _SCHEMA,
        "default-priorities": {"namespace": [_NVIDIA]},
        "providers": {_NVIDIA: _PROVIDER},
        "variants": dict(sorted(variants.items())),
    }
    return msgspec.json.format(msgspec.json.encode(document), indent=2) + b"\n"


def decode(text: str | None, label: str) -> Properties:
    """Return the properties in a wheel's `variant.json`. Raise MalformedError unless it describes just `label`."""
    if text is None:
        raise MalformedError(f"its name has the variant label {label}, but its {FILE_NAME} is missing or unreadable")
    try:
        variants = msgspec.json.decode(text, type=_Document).variants
    except (msgspec.DecodeError, RecursionError) as error:
        raise MalformedError(f"its {FILE_NAME} cannot be read: {error}") from error
    if list(variants) != [label]:
        raise MalformedError(f"its {FILE_NAME} does not describe just the variant {label}, which its name has")
    return variants[label]


def index_files(wheels: Iterable[tuple[str, str | None]]) -> dict[str, bytes]:
    """Return the name and the contents of an index's variants file for each release that has variants.

    Each wheel is given as its file name and the text of its `variant.json`.
    """
    releases: dict[str, dict[str, Properties]] = {}
    for name, text in wheels:
        _, label = split_label(name)
        if not label:
            continue

        properties = decode(text, label)
        release = releases.setdefault(index_file_name(name), {})
        if release.setdefault(label, properties) != properties:
            raise GpuwheelError(
                f"has the label {label} like another wheel of its release, but asks for other GPUs or drivers",
                where=name,
                remedy="Build both from the same commit. If they differ by an override, give them the same one.",
            )
    return {name: encode(variants) for name, variants in releases.items()}
