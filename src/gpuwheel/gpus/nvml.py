"""Finds NVIDIA's GPUs through NVML, which lists them all, whatever CUDA_VISIBLE_DEVICES says."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pynvml

from gpuwheel.core import process

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_DRIVER_MODES = {0: "wddm", 1: "tcc", 2: "mcdm"}


@dataclass(frozen=True)
class Card:
    """An NVIDIA GPU as NVML describes it."""

    name: str
    architecture: str
    uuid: str
    driver_mode: str | None
    slices: tuple[str, ...] | None
    """In MIG mode, the ids of the parts that it is divided into. CUDA can use only those."""

    @property
    def cuda_id(self) -> str:
        """The id to put in CUDA_VISIBLE_DEVICES. For a MIG GPU it is one slice's, since slices cannot work together."""
        if self.slices is None:
            return self.uuid
        return self.slices[0] if self.slices else ""


@dataclass(frozen=True)
class NvidiaInventory:
    """The usable NVIDIA GPUs of this machine, and its driver."""

    cards: tuple[Card, ...] = ()
    driver_version: str | None = None
    absence: str = ""
    """Why there is no card."""


def survey(visible_devices: str | None) -> NvidiaInventory:
    """Return the cards that CUDA could use under this value of CUDA_VISIBLE_DEVICES."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError_LibraryNotFound:
        return NvidiaInventory(absence="no NVIDIA driver here")
    except pynvml.NVMLError as error:
        return NvidiaInventory(absence=f"the NVIDIA driver does not start ({error})")
    try:
        version = pynvml.nvmlSystemGetDriverVersion()
        cards, absence = _reachable_cards()
    except pynvml.NVMLError as error:
        return NvidiaInventory(absence=f"the NVIDIA driver does not answer ({error})")
    finally:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()

    if not cards:
        return NvidiaInventory((), version, absence)
    visible = cards
    if visible_devices is not None:
        visible = _select(cards, _without_numbers(visible_devices, cards))
    if not visible:
        return NvidiaInventory((), version, "CUDA_VISIBLE_DEVICES hides every GPU")
    usable = tuple(card for card in visible if card.cuda_id)
    if not usable:
        return NvidiaInventory((), version, "the GPU is in MIG mode, and has no instance")
    return NvidiaInventory(usable, version)


def _reachable_cards() -> tuple[list[Card], str]:
    """Return the GPUs that answer, and a reason to give if there are none.

    NVML also counts GPUs that have fallen off the bus, or that a scheduler keeps from this process.
    """
    cards, absence = [], "no NVIDIA GPU here"
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            cards.append(_describe(pynvml.nvmlDeviceGetHandleByIndex(index)))
        except pynvml.NVMLError as error:
            absence = f"NVIDIA GPU {index} does not answer ({error})"
    return cards, absence


def _describe(handle: Any) -> Card:
    """Ask NVML about one GPU."""
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    return Card(
        name=pynvml.nvmlDeviceGetName(handle),
        architecture=f"sm_{major}{minor}",
        uuid=pynvml.nvmlDeviceGetUUID(handle),
        driver_mode=_driver_mode(handle),
        slices=_slices(handle),
    )


def _driver_mode(handle: Any) -> str | None:
    """Return a GPU's driver model on Windows: wddm, tcc or mcdm. Elsewhere, return None."""
    if sys.platform == "win32":
        # nvidia-ml-py asks through a function that older drivers lack.
        with suppress(pynvml.NVMLError):
            return _DRIVER_MODES.get(pynvml.nvmlDeviceGetCurrentDriverModel(handle))
    return None


def _slices(handle: Any) -> tuple[str, ...] | None:
    """Return the ids of a GPU's MIG instances, or None if it is not in MIG mode."""
    try:
        current_mode, _pending_mode = pynvml.nvmlDeviceGetMigMode(handle)
    except pynvml.NVMLError:
        return None  # Most GPUs have no such mode.
    if current_mode != pynvml.NVML_DEVICE_MIG_ENABLE:
        return None
    slices = []
    for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        with suppress(pynvml.NVMLError):  # The numbers have gaps.
            slices.append(pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, index)))
    return tuple(slices)


def _without_numbers(visible_devices: str, cards: Sequence[Card]) -> str:
    """Return a value of CUDA_VISIBLE_DEVICES with UUIDs in place of numbers, if the numbers could be ambiguous.

    NVML counts along the PCI bus. By default CUDA starts with the fastest GPU, and only its driver knows which that is.
    """
    has_numbers = any(word.strip().isdecimal() for word in visible_devices.split(","))
    are_alike = len({card.name for card in cards}) == 1
    if not has_numbers or are_alike or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return visible_devices
    script = Path(__file__).with_name("cuda_order.py")
    try:
        listing = process.capture([sys.executable, "-I", script], env=os.environ | {_VISIBLE: visible_devices})
    except process.CommandError:
        return visible_devices  # Then no test can use a GPU either, and it will say why.
    return ",".join(listing.split())


def _select(cards: Sequence[Card], visible_devices: str) -> list[Card]:
    """Return the GPUs that CUDA_VISIBLE_DEVICES names, in its order.

    Like CUDA, this stops at the first word that does not name exactly one GPU.
    """
    chosen: dict[str, Card] = {}
    for word in visible_devices.split(","):
        matches = _named_by(word.strip(), cards)
        if len(matches) != 1:
            break
        chosen.setdefault(matches[0].uuid, matches[0])
    return list(chosen.values())


def _named_by(word: str, cards: Sequence[Card]) -> list[Card]:
    """Return the GPUs that match a word of CUDA_VISIBLE_DEVICES: a number, or the start of a GPU's or slice's id."""
    if word.isdecimal():
        return [card for index, card in enumerate(cards) if str(index) == word]
    if word.startswith("GPU-"):
        return [card for card in cards if card.uuid.startswith(word)]
    if word.startswith("MIG-GPU-"):  # The older form of a slice's id: MIG-<the GPU's id>/<number>/<number>.
        return [replace(card, slices=(word,)) for card in cards if word.startswith(f"MIG-{card.uuid}/")]
    matches = []
    if word.startswith("MIG-"):
        for card in cards:
            for slice_id in card.slices or ():
                if slice_id.startswith(word):
                    matches.append(replace(card, slices=(slice_id,)))
    return matches
