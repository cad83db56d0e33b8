"""Tests one wheel in one clean environment: installs it, loads it, and runs its test command."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from msgspec import structs

from gpuwheel.core import process, progress
from gpuwheel.core.digests import file_digest
from gpuwheel.core.errors import GpuwheelError, UnavailableError
from gpuwheel.core.files import make_empty
from gpuwheel.core.platforms import this_platform
from gpuwheel.core.source_tree import copy_project
from gpuwheel.gpus.detect import Device, Hardware, driver_search_path, gpu_visibility_variables
from gpuwheel.toolkits.vendors import vendor_of_gpu, vendor_of_library
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.schema import TestSettings
from gpuwheel.wheels.formats.contents import read_contents
from gpuwheel.wheels.frameworks import versions_by_framework
from gpuwheel.wheels.plan.cells import TestEnvironment
from gpuwheel.wheels.receipts.folder import digests_of
from gpuwheel.wheels.receipts.records import Conditions, GpuInUse
from gpuwheel.wheels.results import TestResult
from gpuwheel.wheels.siblings import MissingSiblingError
from gpuwheel.wheels.test.command import TestCommand, run_test_command
from gpuwheel.wheels.test.groups import SettingChanges, Test, TestGroup
from gpuwheel.wheels.test.installation import Installation, PackageSources
from gpuwheel.wheels.test.isolation import check_still_installed, hide_sources
from gpuwheel.wheels.test.load import LoadCheck, LoadResult, libraries_to_load
from gpuwheel.wheels.test.read_files import ReadWatch
from gpuwheel.wheels.test.requirements import TestRequirements, read_requirements
from gpuwheel.wheels.test.schedule import GpuAssignment
from gpuwheel.wheels.test.system_packages import with_system_packages

_WITH_STUBS = "against a stub of NVIDIA's driver"


@dataclass(frozen=True)
class TestOptions:
    """The options of one run of the test stage, which hold for all its wheels."""

    project: Path
    config: Config | None = None
    changes: SettingChanges = field(default_factory=SettingChanges)
    requires: tuple[str, ...] = ()
    """Requirements to install besides those in the settings."""
    sources: PackageSources = field(default_factory=PackageSources)
    receipts: Path | None = None
    """The folder in which the receipts' folder goes, if not the wheel's own."""
    earlier: Path | None = None
    """A folder with the receipts of earlier runs, which may be reused for rows of the test matrix."""


@dataclass
class WheelTester:
    """Runs the load check and the tests of one group, in one installation of its wheel."""

    group: TestGroup
    options: TestOptions
    hardware: Hardware
    scratch: Path
    logs: Path

    def __post_init__(self) -> None:
        self.contents = self.group.wheel.contents
        self.touched: list[str] | None = None
        """What the last test command read of the project, if earlier receipts are in use and that could be seen."""
        self._cuda_major = self.group.wheel.cuda_major_in(self.group.environment)
        self._conditions = Conditions(
            sha256=file_digest(self.contents.path),
            python=str(self.group.environment.python),
            is_matrix_row=self.group.is_matrix_row,
        )

    def run(self, tests: Sequence[tuple[Test, GpuAssignment]]) -> Iterator[TestResult]:
        """Yield the result of the load check, and then that of each test."""
        load_check, installation = self._install_and_load()
        yield load_check
        for test, assignment in tests:
            if assignment.obstacle:
                yield self._not_run(test, assignment.obstacle)
            elif installation:
                yield self._run_test(installation, test, assignment.devices)
            else:
                yield self._not_run(test, _why_not_loaded(test, load_check))

    def resolve(self, test: Test) -> list[str]:
        """Return the packages that would be installed for a test today, without installing any."""
        folder, log = make_empty(self.scratch / "resolving"), self.logs / "resolving.log"
        installation = replace(Installation.create(folder, test.environment, self._sources(), log), resolved=[])
        installation.add_wheels([self.contents], self.group.siblings, self._cuda_major)
        installation.add_requirements(self._requirements_of(test), log)
        assert installation.resolved is not None
        return installation.resolved

    def _sources(self) -> PackageSources:
        """Return where packages come from, with the index that the settings name and its placeholders filled in."""
        index = self.group.settings.index
        if index:
            index = process.fill(index, self._load_placeholders())
        return replace(self.options.sources, index=index)

    def _requirements_of(self, test: Test) -> TestRequirements:
        """Return what a test requires, by its settings and by the command line."""
        settings = self.options.changes.applied_to(test.settings)
        items = []
        for item in (*settings.requires, *self.options.requires):
            items.append(process.fill(item, self._command_placeholders(test)))
        return read_requirements(items, self._project)

    def _load_placeholders(self) -> dict[str, str]:
        """Return the placeholders for installing and loading, in which `project` is the project and not its copy."""
        return self._row_placeholders(self.group.environment) | {"project": str(self.options.project)}

    def _command_placeholders(self, test: Test) -> dict[str, str]:
        """Return the value of every placeholder that a test command may use."""
        paths = {
            "project": str(self._project),
            "wheel": str(self.contents.path),
            "extras": str(self._extras),
            "junit": str(self.logs / f"{test.id}.xml"),
        }
        return self._row_placeholders(test.environment) | paths

    def _not_run(self, test: Test, reason: str) -> TestResult:
        """Return the result of a test that has not run, with the conditions that it would run under."""
        settings = self.options.changes.applied_to(test.settings)
        conditions = structs.replace(self._conditions, settings=settings, is_custom=settings != test.settings)
        kind: Literal["gpu", "cpu"] = "gpu" if test.environment.gpu else "cpu"
        return TestResult(test.id, kind, self.contents.path.name, "not-run", reason, conditions=conditions)

    def _install_and_load(self) -> tuple[TestResult, Installation | None]:
        """Install the wheel and run its load check. Returns the result, and the installation if tests can use it."""
        load_id, environment, settings = self.group.load_id, self.group.environment, self.group.settings
        log = self.logs / f"{load_id}.log"
        conditions = structs.replace(self._conditions, settings=settings)
        result = TestResult(load_id, "load", self.contents.path.name, "passed", log=log, conditions=conditions)

        try:
            with progress.task(f"{load_id}: installing and loading"):
                installation = Installation.create(self.scratch, environment, self._sources(), log)
                installation.add_wheels([self.contents], self.group.siblings, self._cuda_major)
                result = self._with_conditions(result, installation, ())
                check_still_installed([self.contents], installation.venv, "with its dependencies installed")

                env = _environment_variables(installation, settings, self._load_placeholders())
                libraries = libraries_to_load(self.contents, self._cuda_major)
                has_gpu = bool(self.hardware.devices)
                loaded = LoadCheck(self.contents, libraries, installation, settings, has_gpu).run(env)
        except MissingSiblingError as error:
            return replace(result, status="not-run", reason=error.message, lacks_sibling=True), None
        except UnavailableError as error:
            return replace(result, status="not-run", reason=error.message, log=None), None
        except GpuwheelError as error:
            return replace(result, status="failed", error=error), None

        result = self._with_load_result(result, loaded)
        if not loaded.imported:
            return result, None
        return result, installation

    def _with_load_result(self, result: TestResult, loaded: LoadResult) -> TestResult:
        """Return a load check's result with its warnings, and with what this machine was missing for it."""
        result = replace(result, warnings=loaded.warnings)
        if loaded.missing:
            reason = f"needs {', '.join(loaded.missing)}, which is not here"
            if self._passes_despite_missing(loaded):
                return replace(result, reason=f"but for what {reason}")
            return replace(result, status="not-run", reason=reason)
        if loaded.used_stubs:
            return replace(result, reason=_WITH_STUBS)
        return result

    def _passes_despite_missing(self, loaded: LoadResult) -> bool:
        """Say whether a load check passes although some libraries are missing from this machine.

        It does for a row of the test matrix, which answers only for the libraries of its own GPU's vendor.
        """
        gpu = self.group.environment.gpu
        misses_own_vendor = gpu is not None and vendor_of_gpu(gpu) in map(vendor_of_library, loaded.missing)
        is_one_row = self.group.is_matrix_row or self.group.environment.is_on_cpu_device
        return is_one_row and loaded.imported and not misses_own_vendor

    def _row_placeholders(self, environment: TestEnvironment) -> dict[str, str]:
        """Return the placeholders that a row gives. Outside the matrix, the user's axes have their first values."""
        placeholders = {
            "python": str(environment.python),
            "cuda": environment.cuda,
            "cuda-major": str(self.group.wheel.cuda_major_in(environment) or ""),
        }
        for name, version in versions_by_framework(environment.framework).items():
            placeholders[name] = version or ""
        if self.options.config:
            for axis, values in self.options.config.table.test_matrix.axes.items():
                if values:
                    placeholders[axis] = values[0]
        return placeholders | dict(environment.axes)

    def _run_test(self, installation: Installation, test: Test, devices: Sequence[Device]) -> TestResult:
        """Install a test's requirements, hide the project's sources, and run the test command on `devices`."""
        log = self.logs / f"{test.id}.log"
        result = replace(self._not_run(test, _describe_where(test.environment, devices)), log=log)
        placeholders = self._command_placeholders(test)
        try:
            with progress.task(f"{test.id}: testing"):
                installation.add_requirements(self._requirements_of(test), log)
                check_still_installed([self.contents], installation.venv, "with the tests' requirements installed")
                wheels = [self.contents, *map(read_contents, installation.installed_siblings())]
                hide_sources(wheels, installation.venv, self.options.project, self.scratch / "project")

                result = self._with_conditions(result, installation, devices)
                command = self._command(test, installation, placeholders, devices)
                result = self._run_watching_reads(command, result)
                if result.status == "passed":
                    check_still_installed([self.contents], installation.venv, "after the test command")
        except UnavailableError as error:
            reason = f"{error.message}. {error.remedy}"
            return replace(
                result, status="not-run", reason=reason, lacks_sibling=isinstance(error, MissingSiblingError)
            )
        except GpuwheelError as error:
            return replace(result, status="failed", error=error)
        return result

    def _run_watching_reads(self, command: TestCommand, result: TestResult) -> TestResult:
        """Run a test command. If results are being reused, it also sets `touched` to the files that it read."""
        if not self.options.earlier:
            return run_test_command(command, result, make_empty(self.scratch / "run"))

        watch = ReadWatch(self.scratch / "project")
        result = run_test_command(command, result, make_empty(self.scratch / "run"))
        self.touched = watch.touched()
        return result

    def _command(
        self, test: Test, installation: Installation, placeholders: dict[str, str], devices: Sequence[Device]
    ) -> TestCommand:
        """Return a test's command, with the variables that show it its GPUs and name them."""
        environment = test.environment
        settings = self.options.changes.applied_to(test.settings)
        env = _environment_variables(
            installation, settings, placeholders, settings.packages
        ) | gpu_visibility_variables(devices)
        if environment.gpu or environment.is_on_cpu_device:
            env["GPUWHEEL_GPU"] = environment.gpu.name if environment.gpu else "cpu"
            env["GPUWHEEL_TOOLKIT"] = environment.toolkit or ""

        return TestCommand(
            settings=settings,
            placeholders=placeholders,
            env=env,
            wheel=self.contents,
            device=devices[0] if devices else None,
            cuda=environment.cuda,
            project=self.options.project,
            is_offline=self.options.sources.offline,
        )

    def _with_conditions(self, result: TestResult, installation: Installation, devices: Sequence[Device]) -> TestResult:
        """Return a result whose conditions say which packages are installed, and which GPU it runs on."""
        assert result.conditions is not None
        gpu = gpu_in_use(self.hardware, devices)
        companions = digests_of(installation.installed_siblings())
        installed = installation.venv.versions()
        conditions = structs.replace(result.conditions, companions=companions, installed=installed, gpu=gpu)
        return replace(result, conditions=conditions)

    @property
    def built_extras(self) -> list[Path]:
        """The files that were built beside the wheel."""
        stamp = self.group.wheel.stamp
        if stamp is None:
            return []
        return sorted((self.contents.path.parent / stamp.cell).glob("*"))

    @cached_property
    def _extras(self) -> Path:
        """A copy of the files that were built beside the wheel, made executable since CI artifacts lose that mode."""
        copy = make_empty(self.scratch / "extras")
        for file in self.built_extras:
            Path(shutil.copy(file, copy)).chmod(0o755)
        return copy

    @cached_property
    def _project(self) -> Path:
        """The package's folder in a copy of the project, which the tests may change.

        A folder that holds no Python project is used as it is, without a copy.
        """
        project = self.options.project.resolve()
        folder = project
        if package := self.group.wheel.package:
            folder = package.folder
        if not any((folder / name).is_file() for name in ("pyproject.toml", "setup.py")):
            return folder
        return copy_project(project, self.scratch / "project") / folder.relative_to(project)


def gpu_in_use(hardware: Hardware, devices: Sequence[Device]) -> GpuInUse | None:
    """Return the description of a test's GPUs for its receipt, or None if it has none."""
    if not devices:
        return None

    first = devices[0]
    driver = None
    if first.vendor == "nvidia":
        driver = hardware.driver_version
    return GpuInUse(first.name, first.architecture, len(devices), driver)


def _why_not_loaded(test: Test, load_check: TestResult) -> str:
    """Return why a test cannot run after a load check in which the wheel's modules were not imported."""
    reason = load_check.reason
    if load_check.status == "passed":
        reason = "needs NVIDIA's driver, which is not here"
    if not reason:
        return "the wheel does not load"
    if not test.environment.gpu:
        reason += "; test.needs-gpu leaves this test out"
    return reason


def _describe_where(environment: TestEnvironment, devices: Sequence[Device]) -> str:
    """Return a phrase that names a test's GPU or its emulator, or an empty string for this machine's CPU."""
    if devices:
        return f"on {devices[0].name}"
    if environment.platform != this_platform():
        return "under qemu"
    return ""


def _environment_variables(
    installation: Installation, settings: TestSettings, placeholders: dict[str, str], packages: Sequence[str] = ()
) -> dict[str, str]:
    """Return the variables of a load check or a test: a clean set, with those that the settings pass or set."""
    env = process.clean_environment() | {"PYTHONDONTWRITEBYTECODE": "1"} | driver_search_path() | installation.env
    env |= process.variables_matching(settings.pass_env)
    env = with_system_packages(env, packages, offline=installation.sources.offline)
    env = installation.venv.activated(env)
    for name, text in settings.env.items():
        env[name] = process.fill(text, placeholders)
    return env
