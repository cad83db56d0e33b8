"""The format of wheel variants: labels in file names, `variant.json`, and an index's `NAME-VERSION-variants.json`.

It follows the drafts of PEP 825 and PEP 850, which may still change. No other module knows the format.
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
"""uv passes variants over without these."""

_SCHEMA = "https://variants-schema.wheelnext.dev/peps/850/v0.2.0.json"
_NVIDIA = "nvidia"
_PROVIDER = {
    "requires": ["nvidia-variant-provider"],
    "plugin-api": "nvidia_variant_provider.plugin:NvidiaVariantPlugin",
}
_ARCHITECTURES, _OLDEST_CUDA = "sm_arch", "cuda_version_lower_bound"
# Before the label stand three tags, of which the first never starts with a digit, unlike a build number.
_LABELLED = re.compile(r"([^-]+-[^-]+(?:-\d[^-]*)?-[^-\d][^-]*-[^-]+-[^-]+)-([0-9a-z_.]+)(\.whl)")

Properties = dict[str, dict[str, list[str]]]
"""The values of each feature, by namespace."""


@dataclass(frozen=True)
class NvidiaProperties:
    """What a variant asks of a machine, in the terms of NVIDIA's provider."""

    oldest_cuda: Version | None = None
    """The CUDA version that the driver has to support."""
    real: tuple[int, ...] = ()
    """Compute capabilities. Each also stands for the later ones of its major version."""
    virtual: tuple[int, ...] = ()
    """Major versions of compute capabilities. Each stands for all of its own, and ranks below the real ones."""

    @classmethod
    def read(cls, properties: Properties) -> "NvidiaProperties":
        """Return NVIDIA's part of some properties. Values that the provider never offers are left out."""
        features = properties.get(_NVIDIA, {})
        bounds = [re.fullmatch(r"(\d{1,2})(?:\.(\d{1,2}))?", value) for value in features.get(_OLDEST_CUDA, [])]
        architectures = " ".join(features.get(_ARCHITECTURES, []))
        return cls(
            min(((int(bound[1]), int(bound[2] or 0)) for bound in bounds if bound), default=None),
            tuple(map(int, re.findall(r"\b(\d{2,3})_real\b", architectures))),
            tuple(map(int, re.findall(r"\b(\d{1,2})0_virtual\b", architectures))),
        )

    @property
    def names_gpus(self) -> bool:
        return bool(self.real or self.virtual)

    def admits(self, capability: int) -> bool:
        """Say whether an installer takes the variant for a GPU, given a driver that is new enough."""
        major = capability // 10
        is_named = major in self.virtual or any(each // 10 == major and each <= capability for each in self.real)
        return is_named or not self.names_gpus

    def as_properties(self) -> Properties:
        architectures = [*(f"{each}_real" for each in self.real), *(f"{each}0_virtual" for each in self.virtual)]
        features = {_OLDEST_CUDA: [dotted(self.oldest_cuda)] if self.oldest_cuda else []}
        features[_ARCHITECTURES] = sorted(architectures)
        stated = {name: values for name, values in features.items() if values}
        return {_NVIDIA: stated} if stated else {}


class _Document(msgspec.Struct):
    variants: dict[str, Properties]


def split_label(file_name: str) -> tuple[str, str]:
    """Return a wheel's file name without its label, and the label. That is empty for an ordinary wheel."""
    labelled = _LABELLED.fullmatch(file_name)
    return (labelled[1] + labelled[3], labelled[2]) if labelled else (file_name, "")


def with_label(file_name: str, label: str) -> str:
    return f"{file_name.removesuffix('.whl')}-{label}.whl"


def index_file_name(wheel_name: str) -> str:
    """Return the name of the file that lists the variants of a wheel's release."""
    project, version, _ = wheel_name.split("-", 2)
    return f"{project}-{version}-variants.json"


def encode(variants: Mapping[str, Properties]) -> bytes:
    """Return a `variant.json` for one label, or an index's file for all."""
    document = {
        "$schema": _SCHEMA,
        "default-priorities": {"namespace": [_NVIDIA]},
        "providers": {_NVIDIA: _PROVIDER},
        "variants": dict(sorted(variants.items())),
    }
    return msgspec.json.format(msgspec.json.encode(document), indent=2) + b"\n"


def decode(text: str | None, label: str) -> Properties:
    """Return the properties in the `variant.json` of a wheel with a label."""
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
    """Return an index's file for each release that has variants. Each wheel is given by its name and `variant.json`."""
    releases: dict[str, dict[str, Properties]] = {}
    for name, text in wheels:
        if label := split_label(name)[1]:
            properties = decode(text, label)
            if releases.setdefault(index_file_name(name), {}).setdefault(label, properties) != properties:
                raise GpuwheelError(
                    f"has the label {label} like another wheel of its release, but asks for other GPUs or drivers",
                    where=name,
                    remedy="Build both from the same commit. If they differ by an override, give them the same one.",
                )
    return {name: encode(variants) for name, variants in releases.items()}
