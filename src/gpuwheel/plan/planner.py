"""Expands the table into build and test cells."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from gpuwheel.config.decode import located
from gpuwheel.config.load import Config
from gpuwheel.config.schema import Settings
from gpuwheel.errors import InputError
from gpuwheel.gpus.cuda import CudaRelease
from gpuwheel.gpus.models import Gpu
from gpuwheel.plan.architectures import check_promise, choose_code
from gpuwheel.plan.cells import BuildCell, DeviceCode, Plan, TestCell, id_of_test, toolkit_name
from gpuwheel.platforms import Platform, Python


def make_plan(config: Config) -> Plan:
    if not config.cuda:
        raise InputError(
            "names no toolkit", where=config.where("cuda"), remedy='Add one, such as cuda = ["12.8", "13.0"].'
        )
    shape = _library_shape if config.table.library else _extension_shape
    builds = tuple(cell for platform in config.platforms for cell in shape(config, platform))
    if not builds:
        raise InputError("leaves nothing to build", where=config.where("skip"), remedy="Narrow its globs.")
    tests = tuple(test for cell in builds if cell.kind == "wheel" for test in _tests_of(config, cell))
    return Plan(config, builds, tests)


def _library_shape(config: Config, platform: Platform) -> list[BuildCell]:
    wheel_id = f"wheel-{platform}"
    if config.skips(wheel_id):
        return []
    settings = config.settings_for(wheel_id)
    assert settings.library is not None
    toolkits: list[CudaRelease | None] = [None] if settings.library.cpu else []
    toolkits += config.cuda if platform.cuda_target else ()
    libraries = _cells(config, "library", f"lib-{platform}", platform, toolkits)
    if not libraries:
        raise InputError(
            f"the wheel for {platform} would hold no library",
            where=config.where("platforms"),
            remedy="Set library.cpu = true, or leave that platform out.",
        )
    return [*libraries, BuildCell(wheel_id, "wheel", platform, settings, libraries=tuple(libraries))]


def _extension_shape(config: Config, platform: Platform) -> Iterator[BuildCell]:
    toolkits = config.cuda if platform.cuda_target else (None,)
    for python in config.pythons:
        for cell in _cells(config, "wheel", f"wheel-{platform}-py{python}", platform, toolkits):
            yield replace(cell, python=python, variant=_variant(config, cell))


def _cells(
    config: Config,
    kind: Literal["library", "wheel"],
    prefix: str,
    platform: Platform,
    toolkits: Sequence[CudaRelease | None],
) -> list[BuildCell]:
    """Make one cell for each toolkit. Together they must keep the promise."""
    cells = []
    for cuda in toolkits:
        cell_id = f"{prefix}-{toolkit_name(cuda)}"
        if not config.skips(cell_id):
            settings = config.settings_for(cell_id)
            code = _device_code(config, cuda, settings) if cuda else None
            cells.append(BuildCell(cell_id, kind, platform, settings, code=code))
    with located(config.where("gpus")):
        check_promise([cell.code for cell in cells if cell.code], [cell.settings for cell in cells if cell.code])
    return cells


def _device_code(config: Config, cuda: CudaRelease, settings: Settings) -> DeviceCode:
    gcc = settings.toolchain.gcc
    if gcc and int(gcc.partition(".")[0]) > cuda.max_gcc:
        raise InputError(
            f"CUDA {cuda} does not support gcc {gcc}",
            where=config.where("toolchain.gcc"),
            remedy=f"Ask for gcc {cuda.max_gcc} or older, or remove the key to have one chosen.",
        )
    gpus = _promised_gpus(config, settings)
    with located(config.where("architectures")):
        return choose_code(cuda, gpus, settings)


def _promised_gpus(config: Config, settings: Settings) -> tuple[Gpu, ...]:
    gpus = config.gpus(settings)
    if not gpus:
        raise InputError(
            "promises no GPU",
            where=config.where("gpus"),
            remedy='Name those that the package must run on, such as gpus = ["t4", "a100", "h100"].',
        )
    for gpu in gpus:
        if gpu.vendor != "nvidia":
            raise InputError(
                f"no listed toolkit serves {gpu}: CUDA compiles only for NVIDIA GPUs",
                where=config.where("gpus"),
                remedy=f"Take {gpu.name} out of `gpus`.",
            )
    return gpus


def _variant(config: Config, cell: BuildCell) -> str:
    naming = cell.settings.wheel.naming
    if cell.code is None or (naming == "auto" and len(config.cuda) == 1):
        return ""
    major, minor = cell.code.cuda.version
    if naming == "local":
        return f"+cu{major}{minor}"
    major_is_shared = sum(cuda.major == major for cuda in config.cuda) > 1
    return f"-cu{major}{minor}" if major_is_shared else f"-cu{major}"


def _tests_of(config: Config, cell: BuildCell) -> Iterator[TestCell]:
    pythons: Sequence[Python] = [cell.python] if cell.python else config.pythons
    runs: list[tuple[str | None, Gpu | None]] = [(cell.toolkit, None)]
    runs += [(code.toolkit, gpu) for code in cell.shipped_code for gpu in code.gpus]
    for python in pythons:
        for toolkit, gpu in runs:
            test_id = id_of_test(cell.platform, python, toolkit, gpu.name if gpu else None)
            settings = config.settings_for(test_id).test
            if settings.command and (gpu or not settings.needs_gpu) and not config.skips(test_id):
                yield TestCell(test_id, cell.id, cell.platform, python, toolkit, gpu)
