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
    """A wheel file, with what is known of how it was built and of how to test it."""

    contents: Contents
    stamp: Stamp | None
    """What it was built as. None if gpuwheel did not build it."""
    package: Package | None
    """Its package in the table, if there is one."""
    pythons: tuple[Python, ...]
    """The Pythons to test it with."""

    @classmethod
    def made_by(cls, cell: BuildCell, path: Path, config: Config) -> "WheelUnderTest":
        """Describe the wheel that a cell of the plan has built."""
        stamp = None
        if cell.is_variant:
            stamp = read_stamp(path)
        pythons = config.pythons
        if cell.python:
            pythons = (cell.python,)
        return cls(_read_wheel(path), stamp or Stamp.of(cell, ()), cell.package, pythons)

    @classmethod
    def read(cls, path: Path, config: Config | None, *, offline: bool) -> "WheelUnderTest":
        """Describe a wheel from its file name and its stamp, without a plan."""
        stamp = read_stamp(path)
        package = None
        if config and stamp:
            package = config.package_named(stamp.project)
        return cls(_read_wheel(path), stamp, package, tuple(_pythons_for(path, stamp, offline=offline)))

    @property
    def path(self) -> Path:
        return self.contents.path

    @property
    def toolkits_by_major(self) -> dict[int, str]:
        """The newest CUDA toolkit of each major version that it promises, from the oldest to the newest."""
        if self.stamp is None:
            return {}
        toolkits = [toolkit for toolkit in map(Toolkit.named, self.stamp.gpus) if toolkit.cuda]
        toolkits.sort(key=lambda toolkit: toolkit.numbers)
        return {toolkit.numbers[0]: str(toolkit) for toolkit in toolkits}

    def cuda_major_in(self, environment: TestEnvironment) -> int | None:
        """Return the major version of CUDA that it runs with: that of the environment, or else its own newest."""
        if environment.cuda:
            return parse_version(environment.cuda)[0]
        if self.stamp:
            return max(self.toolkits_by_major, default=None)
        return max(majors_with_extras(self.contents), default=None)

    def is_for(self, gpu: Gpu | None) -> bool:
        """Say whether it is meant to run on a GPU. Only a variant with a part of its cell's code is not for all."""
        if gpu is None or self.stamp is None or self.stamp.split is None:
            return True
        return gpu.vendor == "nvidia" and self.stamp.split.distance_to(gpu.capability) is not None

    def id_of(self, kind: str, name: str) -> str:
        """Return the id of a load check or a test, which has the package's label if the configuration has several."""
        if self.package:
            return self.package.id_of(kind, name)
        return f"{kind}-{name}"


@dataclass(frozen=True)
class Test:
    """One run of the test command, in one environment."""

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
    """The settings of the load check."""
    tests: tuple[Test, ...]
    siblings: Siblings
    is_matrix_row: bool = False
    """Whether this is one row of the test matrix, as opposed to all that this machine can do with the wheel."""

    @property
    def load_id(self) -> str:
        return self.wheel.id_of("load", self.environment.load_name)


@dataclass(frozen=True)
class SettingChanges:
    """The test settings that options on the command line override."""

    command: str | None = None
    sanitizer: SanitizerTool | None = None
    no_witness: bool = False

    def applied_to(self, settings: TestSettings) -> TestSettings:
        """Return the settings with these overrides applied."""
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
    """The project's table, whose settings win over those in the wheel's stamp."""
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
    """Yield, for each Python, the groups that test a wheel on the CPU and on each GPU that it promises."""
    stamp = wheel.stamp
    for python in wheel.pythons:
        on_cpu = TestEnvironment(platform, python, None)
        if stamp:
            on_cpu = replace(on_cpu, toolkit=stamp.toolkit, framework=stamp.release)
        on_gpus = _gpu_environments(on_cpu, stamp, hardware, promised_only=selection.promised_only)

        # An older CUDA whose runtime comes from an extra gets an installation of its own.
        older_toolkits = _older_toolkits_with_extras(wheel)
        together = [on_cpu]
        separate: dict[int, list[TestEnvironment]] = {}
        for environment in on_gpus:
            if not wheel.is_for(environment.gpu):
                continue
            major = wheel.cuda_major_in(environment)
            if major is not None and major in older_toolkits:
                separate.setdefault(major, []).append(environment)
            else:
                together.append(environment)

        yield _make_group(wheel, on_cpu, together, selection)
        for major, toolkit in older_toolkits.items():
            yield _make_group(wheel, replace(on_cpu, toolkit=toolkit), separate.get(major, []), selection)

        if not selection.load_only:
            yield from _cpu_device_groups(wheel, on_cpu, selection)


def _cpu_device_groups(wheel: WheelUnderTest, on_cpu: TestEnvironment, selection: TestSelection) -> Iterator[TestGroup]:
    """Yield a group of its own for the SYCL libraries of a wheel for several toolkits, on oneAPI's CPU device."""
    if wheel.stamp is None or wheel.stamp.toolkit is not None:
        return
    for toolkit in wheel.stamp.gpus:
        environment = replace(on_cpu, toolkit=toolkit)
        if environment.is_on_cpu_device:
            yield _make_group(wheel, environment, [environment], selection)


def _older_toolkits_with_extras(wheel: WheelUnderTest) -> dict[int, str]:
    """Return the wheel's CUDA toolkits, but for the newest, that have an extra such as `cu12`, by major version."""
    toolkits = {}
    for major, toolkit in list(wheel.toolkits_by_major.items())[:-1]:
        if major in majors_with_extras(wheel.contents):
            toolkits[major] = toolkit
    return toolkits


def _make_group(
    wheel: WheelUnderTest,
    environment: TestEnvironment,
    test_environments: Sequence[TestEnvironment],
    selection: TestSelection,
) -> TestGroup:
    """Return a group that installs a wheel for `environment`, with a test for each of `test_environments`.

    Tests that are not worth running are left out.
    """
    tests = []
    if not selection.load_only:
        for test_environment in test_environments:
            test = _make_test(wheel, test_environment, selection.config)
            if is_worth_running(selection.changes.applied_to(test.settings), test_environment):
                tests.append(test)

    load_check = _make_test(wheel, environment, selection.config)
    return TestGroup(wheel, environment, load_check.settings, tuple(tests), _siblings_for(wheel, load_check, selection))


def _siblings_for(wheel: WheelUnderTest, test: Test, selection: TestSelection) -> Siblings:
    """Return where the repository's other packages come from in a test. The configuration counts only if it has the
    wheel.
    """
    stamp = wheel.stamp
    if stamp is None:
        return Siblings()

    coordinates = test.environment.coordinates
    if selection.config is None or wheel.package is None:
        return selection.at_hand.siblings_of(stamp.project, coordinates, None, outside_siblings({}))
    outside = outside_siblings(selection.config.settings_for(stamp.cell, test.id).siblings)
    return selection.at_hand.siblings_of(stamp.project, coordinates, selection.config, outside)


def _make_test(wheel: WheelUnderTest, environment: TestEnvironment, config: Config | None) -> Test:
    """Return a wheel's test in one environment. Its settings are the configuration's if that applies, or else the
    stamp's.
    """
    test_id = wheel.id_of("test", environment.name)
    stamp = wheel.stamp
    if config and stamp is None:
        settings = settings_of_test(config, test_id, test_id)
    elif config and stamp and wheel.package:
        settings = settings_of_test(config, stamp.cell, test_id)
    elif stamp:
        settings = stamp.test
    else:
        settings = TestSettings()
    return Test(test_id, environment, settings)


def _gpu_environments(
    on_cpu: TestEnvironment, stamp: Stamp | None, hardware: Hardware, *, promised_only: bool
) -> list[TestEnvironment]:
    """Return the environments of a wheel's GPU tests, each made by adding a GPU and a toolkit to `on_cpu`.

    The GPUs that the wheel's stamp promises come first, and then this machine's other GPUs. A wheel that gpuwheel did
    not build has no stamp, and gets one environment for each kind of GPU that is here.
    """
    vendors_here = {device.architecture: device.vendor for device in hardware.devices}
    if stamp is None:
        gpus_here = [_make_gpu(architecture, architecture) for architecture in sorted(vendors_here)]
        return [replace(on_cpu, gpu=gpu) for gpu in gpus_here or [ANY_GPU]]

    environments = []
    promised = set()
    for toolkit, gpus in stamp.gpus.items():
        for name, architecture in gpus.items():
            environments.append(replace(on_cpu, toolkit=toolkit, gpu=_make_gpu(name, architecture)))
            promised.add(architecture)
    if promised_only:
        return environments

    for architecture in sorted(vendors_here.keys() - promised):
        for toolkit in stamp.gpus:
            if Toolkit.named(toolkit).vendor == vendors_here[architecture]:
                environments.append(replace(on_cpu, toolkit=toolkit, gpu=_make_gpu(architecture, architecture)))
    return environments


def _read_wheel(wheel: Path) -> Contents:
    """Read a wheel's contents, and raise InputError if it is damaged."""
    try:
        return read_contents(wheel)
    except MalformedError as error:
        raise InputError(f"cannot be read: {error}", where=str(wheel), remedy="Copy or build it again.") from error


def _make_gpu(name: str, architecture: str) -> Gpu:
    """Return a GPU with the vendor of its architecture. An unknown architecture counts as NVIDIA's."""
    vendor = "nvidia"
    if known := gpu_of_architecture(architecture):
        vendor = known.vendor
    return Gpu(name, vendor, architecture)


def _pythons_for(wheel: Path, stamp: Stamp | None, *, offline: bool) -> list[Python]:
    """Return the Pythons to test a wheel with: those of its ABI tags, or those in its stamp, or the running one."""
    name = WheelName.parse(wheel.name)
    assert name is not None
    if abis := sorted({tag.abi for tag in name.tags if re.fullmatch(r"cp3\d+t?", tag.abi)}):
        return [Python.parse(abi) for abi in abis]

    if stamp is None or not stamp.pythons:
        return [Python.running()]
    pythons = [Python.parse(text) for text in stamp.pythons]
    if offline:
        # The stamp's Pythons may all be missing, while the running one is certainly there.
        return list(dict.fromkeys([*pythons, Python.running()]))
    return pythons
