"""Works out what to test: groups of tests, each of which shares one installation of a wheel."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec import structs

from gpuwheel.core.errors import InputError
from gpuwheel.core.platforms import Platform, Python
from gpuwheel.gpus.cuda import parse_version
from gpuwheel.gpus.detect import Hardware
from gpuwheel.gpus.models import Gpu, gpu_of_architecture
from gpuwheel.toolkits.toolkit import Toolkit
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.matrix_keys import SanitizerTool
from gpuwheel.wheels.config.packages import Package
from gpuwheel.wheels.config.schema import TestSettings
from gpuwheel.wheels.config.siblings import outside_siblings
from gpuwheel.wheels.formats.contents import Contents, read_contents
from gpuwheel.wheels.formats.model import MalformedError
from gpuwheel.wheels.formats.wheels import WheelName
from gpuwheel.wheels.plan.cells import BuildCell, TestCell, TestEnvironment
from gpuwheel.wheels.plan.test_matrix import is_worth_running, settings_of_test
from gpuwheel.wheels.siblings import Siblings, WheelsAtHand
from gpuwheel.wheels.stamp import Stamp, read_stamp
from gpuwheel.wheels.test.installation import majors_with_extras

ANY_GPU = Gpu("gpu", "nvidia", "")
"""Stands for the GPU that a wheel without a promise would be tested on, if this machine had one."""


@dataclass(frozen=True)
class WheelUnderTest:
    contents: Contents
    stamp: Stamp | None
    """What it was built as. None if gpuwheel did not build it."""
    package: Package | None
    """Its package in the table, if there is one."""
    pythons: tuple[Python, ...]
    """Those to test it with."""

    @classmethod
    def made_by(cls, cell: BuildCell, path: Path, config: Config) -> "WheelUnderTest":
        stamp = read_stamp(path) if cell.is_variant else None
        return cls(
            _read(path), stamp or Stamp.of(cell, ()), cell.package, (cell.python,) if cell.python else config.pythons
        )

    @classmethod
    def read(cls, path: Path, config: Config | None, *, offline: bool) -> "WheelUnderTest":
        """Describe a file from its own name and stamp."""
        stamp = read_stamp(path)
        package = config.package_named(stamp.project) if config and stamp else None
        return cls(_read(path), stamp, package, tuple(_pythons_for(path, stamp, offline=offline)))

    @property
    def path(self) -> Path:
        return self.contents.path

    @property
    def toolkits_by_major(self) -> dict[int, str]:
        """The newest CUDA toolkit of each major version that it promises, from the oldest to the newest."""
        toolkits = map(Toolkit.named, self.stamp.gpus if self.stamp else ())
        by_age = sorted((toolkit for toolkit in toolkits if toolkit.cuda), key=lambda toolkit: toolkit.numbers)
        return {toolkit.numbers[0]: str(toolkit) for toolkit in by_age}

    def cuda_major_in(self, environment: TestEnvironment) -> int | None:
        """Return the major version of CUDA that it runs with: that of the environment, or else its own newest."""
        if environment.cuda:
            return parse_version(environment.cuda)[0]
        return max(self.toolkits_by_major if self.stamp else majors_with_extras(self.contents), default=None)

    def is_for(self, gpu: Gpu | None) -> bool:
        """Say whether it is meant to run on a GPU. Only a variant with a part of its cell's code is not for all."""
        if gpu is None or self.stamp is None or self.stamp.split is None:
            return True
        return gpu.vendor == "nvidia" and self.stamp.split.distance_to(gpu.capability) is not None

    def id_of(self, kind: str, name: str) -> str:
        return self.package.id_of(kind, name) if self.package else f"{kind}-{name}"


@dataclass(frozen=True)
class Test:
    id: str
    environment: TestEnvironment
    settings: TestSettings


@dataclass(frozen=True)
class TestGroup:
    """One installation of a wheel, and the tests to run in it. Without tests, the wheel is only loaded."""

    wheel: WheelUnderTest
    environment: TestEnvironment
    """Decides the Python and the CUDA runtime that are installed."""
    settings: TestSettings
    """Those of the load check."""
    tests: tuple[Test, ...]
    siblings: Siblings
    is_matrix_row: bool = False
    """Whether this is one row of the test matrix, as opposed to all that this machine can do with the wheel."""

    @property
    def load_id(self) -> str:
        return self.wheel.id_of("load", self.environment.load_name)


@dataclass(frozen=True)
class SettingChanges:
    """What the command line asks for in place of a test's own settings."""

    command: str | None = None
    sanitizer: SanitizerTool | None = None
    no_witness: bool = False

    def applied_to(self, settings: TestSettings) -> TestSettings:
        return structs.replace(
            settings,
            command=self.command or settings.command,
            sanitizer=self.sanitizer or settings.sanitizer,
            witness=settings.witness and not self.no_witness,
        )


@dataclass(frozen=True)
class TestSelection:
    """Which tests a wheel gets outside the test matrix."""

    config: Config | None
    """Its settings win over those that the wheel recorded."""
    at_hand: WheelsAtHand
    changes: SettingChanges = field(default_factory=SettingChanges)
    promised_only: bool = False
    """Whether to leave alone a GPU that the wheel does not promise."""
    load_only: bool = False


def group_of_row(row: TestCell, path: Path, at_hand: WheelsAtHand, config: Config) -> TestGroup:
    """Return the group of one row of the test matrix. `path` is the wheel of its cell."""
    wheel = WheelUnderTest.made_by(row.build, path, config)
    test = Test(row.id, row.environment, row.settings)
    siblings = at_hand.siblings_of(row.build.package.name, row.environment.coordinates, config, row.outside_siblings)
    return TestGroup(wheel, row.environment, row.settings, (test,), siblings, is_matrix_row=True)


def groups_of_promise(
    wheel: WheelUnderTest, platform: Platform, selection: TestSelection, hardware: Hardware
) -> Iterator[TestGroup]:
    """Yield, for each Python, the tests of a wheel on the CPU and on each GPU that it promises."""
    stamp = wheel.stamp
    for python in wheel.pythons:
        on_cpu = TestEnvironment(platform, python, None)
        if stamp:
            on_cpu = replace(on_cpu, toolkit=stamp.toolkit, framework=stamp.release)
        on_gpus = _on_gpus(on_cpu, stamp, hardware, promised_only=selection.promised_only)
        on_gpus = [place for place in on_gpus if wheel.is_for(place.gpu)]

        # An older CUDA whose runtime comes from an extra gets an installation of its own.
        older = list(wheel.toolkits_by_major.items())[:-1]
        apart = {major: toolkit for major, toolkit in older if major in majors_with_extras(wheel.contents)}
        together = [place for place in on_gpus if wheel.cuda_major_in(place) not in apart]
        yield _group(wheel, on_cpu, [on_cpu, *together], selection)
        for major, toolkit in apart.items():
            places = [place for place in on_gpus if wheel.cuda_major_in(place) == major]
            yield _group(wheel, replace(on_cpu, toolkit=toolkit), places, selection)

        # So do SYCL libraries, with oneAPI's CPU device.
        for toolkit in stamp.gpus if stamp and stamp.toolkit is None and not selection.load_only else ():
            environment = replace(on_cpu, toolkit=toolkit)
            if environment.is_on_cpu_device:
                yield _group(wheel, environment, [environment], selection)


def _group(
    wheel: WheelUnderTest, environment: TestEnvironment, places: Sequence[TestEnvironment], selection: TestSelection
) -> TestGroup:
    tests = []
    for place in () if selection.load_only else places:
        test = _test(wheel, place, selection.config)
        if is_worth_running(selection.changes.applied_to(test.settings), place):
            tests.append(test)
    loading = _test(wheel, environment, selection.config)
    siblings = Siblings()
    if wheel.stamp:
        config = selection.config if wheel.package else None
        outside = outside_siblings(config.settings_for(wheel.stamp.cell, loading.id).siblings if config else {})
        siblings = selection.at_hand.siblings_of(wheel.stamp.project, environment.coordinates, config, outside)
    return TestGroup(wheel, environment, loading.settings, tuple(tests), siblings)


def _test(wheel: WheelUnderTest, environment: TestEnvironment, config: Config | None) -> Test:
    test_id, stamp = wheel.id_of("test", environment.name), wheel.stamp
    if config and (stamp is None or wheel.package):
        settings = settings_of_test(config, stamp.cell if stamp else test_id, test_id)
    else:
        settings = stamp.test if stamp else TestSettings()
    return Test(test_id, environment, settings)


def _on_gpus(
    on_cpu: TestEnvironment, stamp: Stamp | None, hardware: Hardware, *, promised_only: bool
) -> list[TestEnvironment]:
    """Return an environment for each promised GPU and toolkit, and then for this machine's other GPUs."""
    vendors_here = {device.architecture: device.vendor for device in hardware.devices}
    if stamp is None:
        gpus_here = [_gpu(architecture, architecture) for architecture in sorted(vendors_here)]
        return [replace(on_cpu, gpu=gpu) for gpu in gpus_here or [ANY_GPU]]

    environments = []
    for toolkit, gpus in stamp.gpus.items():
        environments += [replace(on_cpu, toolkit=toolkit, gpu=_gpu(*gpu)) for gpu in gpus.items()]
    if promised_only:
        return environments
    promised = {architecture for gpus in stamp.gpus.values() for architecture in gpus.values()}
    for architecture in sorted(vendors_here.keys() - promised):
        for toolkit in stamp.gpus:
            if Toolkit.named(toolkit).vendor == vendors_here[architecture]:
                environments.append(replace(on_cpu, toolkit=toolkit, gpu=_gpu(architecture, architecture)))
    return environments


def _read(wheel: Path) -> Contents:
    try:
        return read_contents(wheel)
    except MalformedError as error:
        raise InputError(f"cannot be read: {error}", where=str(wheel), remedy="Copy or build it again.") from error


def _gpu(name: str, architecture: str) -> Gpu:
    known = gpu_of_architecture(architecture)
    return Gpu(name, known.vendor if known else "nvidia", architecture)


def _pythons_for(wheel: Path, stamp: Stamp | None, *, offline: bool) -> list[Python]:
    name = WheelName.parse(wheel.name)
    assert name is not None
    if tied := sorted({tag.abi for tag in name.tags if re.fullmatch(r"cp3\d+t?", tag.abi)}):
        return [Python.parse(abi) for abi in tied]
    named = [Python.parse(text) for text in stamp.pythons] if stamp else []
    # Offline, the named ones may all be missing, while the running one is certainly there.
    return list(dict.fromkeys([*named, Python.running()])) if offline or not named else named
