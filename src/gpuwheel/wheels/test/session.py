"""One wheel in one clean environment: install it, load it, and run its tests."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from msgspec import structs

from gpuwheel.core import process, progress
from gpuwheel.core.digests import file_digest
from gpuwheel.core.errors import GpuwheelError, UnavailableError
from gpuwheel.core.files import make_empty
from gpuwheel.core.platforms import this_platform
from gpuwheel.core.source_tree import copy_project
from gpuwheel.gpus.detect import Device, Hardware, driver_search_path, only_these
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
from gpuwheel.wheels.test.requirements import TestRequirements, read_wanted
from gpuwheel.wheels.test.schedule import GpuAssignment
from gpuwheel.wheels.test.system_packages import with_system_packages

_WITH_STUBS = "against a stub of NVIDIA's driver"


@dataclass(frozen=True)
class TestOptions:
    project: Path
    config: Config | None = None
    changes: SettingChanges = field(default_factory=SettingChanges)
    requires: tuple[str, ...] = ()
    """Requirements to install besides those in the settings."""
    sources: PackageSources = field(default_factory=PackageSources)
    receipts: Path | None = None
    """The folder in which the receipts' folder goes, if not the wheel's own."""
    earlier: Path | None = None
    """A folder whose receipts may stand for rows of the test matrix."""


@dataclass
class WheelTester:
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
        loading, installation = self._install_and_load()
        yield loading
        for test, placement in tests:
            if placement.obstacle:
                yield self._not_run(test, placement.obstacle)
            elif installation:
                yield self._run_test(installation, test, placement.devices)
            else:
                reason = "needs NVIDIA's driver, which is not here" if loading.status == "passed" else loading.reason
                hint = "; test.needs-gpu leaves this test out" if reason and not test.environment.gpu else ""
                yield self._not_run(test, (reason or "the wheel does not load") + hint)

    def resolve(self, test: Test) -> list[str]:
        """Return the packages that would be installed for a test today, without installing any."""
        folder, log = make_empty(self.scratch / "resolving"), self.logs / "resolving.log"
        installation = replace(Installation.create(folder, test.environment, self._sources(), log), resolved=[])
        installation.add_wheels([self.contents], self.group.siblings, self._cuda_major)
        installation.add(self._wanted_by(test), log)
        assert installation.resolved is not None
        return installation.resolved

    def _sources(self) -> PackageSources:
        values = self._values(self.group.environment) | {"project": str(self.options.project)}
        index = self.group.settings.index
        return replace(self.options.sources, index=index and process.fill(index, values))

    def _wanted_by(self, test: Test) -> TestRequirements:
        requires = (*self.options.changes.applied_to(test.settings).requires, *self.options.requires)
        return read_wanted([process.fill(each, self._all_values(test)) for each in requires], self._project)

    def _all_values(self, test: Test) -> dict[str, str]:
        """Return all the placeholders of a test command."""
        paths = {"project": self._project, "wheel": self.contents.path, "extras": self._extras}
        paths["junit"] = (self.logs / f"{test.id}.log").with_suffix(".xml")
        return self._values(test.environment) | {name: str(path) for name, path in paths.items()}

    def _not_run(self, test: Test, reason: str) -> TestResult:
        settings = self.options.changes.applied_to(test.settings)
        conditions = structs.replace(self._conditions, settings=settings, is_custom=settings != test.settings)
        wheel, is_on_gpu = self.contents.path.name, test.environment.gpu is not None
        return TestResult(test.id, "gpu" if is_on_gpu else "cpu", wheel, "not-run", reason, conditions=conditions)

    def _install_and_load(self) -> tuple[TestResult, Installation | None]:
        """Return the load check's result, with the installation if tests can run in it."""
        load_id, environment, settings = self.group.load_id, self.group.environment, self.group.settings
        log = self.logs / f"{load_id}.log"
        conditions = structs.replace(self._conditions, settings=settings)
        result = TestResult(load_id, "load", self.contents.path.name, "passed", log=log, conditions=conditions)
        values = self._values(environment) | {"project": str(self.options.project)}
        try:
            with progress.task(f"{load_id}: installing and loading"):
                installation = Installation.create(self.scratch, environment, self._sources(), log)
                installation.add_wheels([self.contents], self.group.siblings, self._cuda_major)
                result = self._with_surroundings(result, installation, ())
                check_still_installed([self.contents], installation.venv, "with its dependencies installed")
                env = _variables(installation, settings, values)
                libraries = libraries_to_load(self.contents, self._cuda_major)
                has_gpu = bool(self.hardware.devices)
                loaded = LoadCheck(self.contents, libraries, installation, settings, has_gpu).run(env)
        except MissingSiblingError as error:
            return replace(result, status="not-run", reason=error.message, lacks_sibling=True), None
        except UnavailableError as error:
            return replace(result, status="not-run", reason=error.message, log=None), None
        except GpuwheelError as error:
            return replace(result, status="failed", error=error), None
        result = replace(result, warnings=loaded.warnings, reason=_WITH_STUBS if loaded.used_stubs else "")
        if loaded.lacking:
            reason = f"needs {', '.join(loaded.lacking)}, which is not here"
            if self._can_do_without(loaded):
                result = replace(result, reason=f"but for what {reason}")
            else:
                result = replace(result, status="not-run", reason=reason)
        return result, installation if loaded.imported else None

    def _can_do_without(self, loaded: LoadResult) -> bool:
        """A row of the test matrix answers only for the libraries of its own GPU's vendor."""
        gpu = self.group.environment.gpu
        lacks_own = gpu is not None and vendor_of_gpu(gpu) in map(vendor_of_library, loaded.lacking)
        is_one_row = self.group.is_matrix_row or self.group.environment.is_on_cpu_device
        return is_one_row and loaded.imported and not lacks_own

    def _values(self, environment: TestEnvironment) -> dict[str, str]:
        """Return the placeholders that the row gives. Outside the matrix, the user's axes have their first values."""
        config = self.options.config
        firsts = {name: values[0] for name, values in config.table.test_matrix.axes.items() if values} if config else {}
        values = {"python": str(environment.python), "cuda": environment.cuda}
        values["cuda-major"] = str(self.group.wheel.cuda_major_in(environment) or "")
        values |= {name: version or "" for name, version in versions_by_framework(environment.framework).items()}
        return values | firsts | dict(environment.axes)

    def _run_test(self, installation: Installation, test: Test, devices: Sequence[Device]) -> TestResult:
        log = self.logs / f"{test.id}.log"
        result = replace(self._not_run(test, _where(test.environment, devices)), log=log)
        values = self._all_values(test)
        try:
            with progress.task(f"{test.id}: testing"):
                installation.add(self._wanted_by(test), log)
                check_still_installed([self.contents], installation.venv, "with the tests' requirements installed")
                wheels = [self.contents, *map(read_contents, installation.installed_siblings())]
                hide_sources(wheels, installation.venv, self.options.project, self.scratch / "project")
                result = self._with_surroundings(result, installation, devices)
                command = self._command(test, installation, values, devices)
                watch = ReadWatch(self.scratch / "project") if self.options.earlier else None
                result = run_test_command(command, result, make_empty(self.scratch / "run"))
                self.touched = watch.touched() if watch else None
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

    def _command(
        self, test: Test, installation: Installation, values: dict[str, str], devices: Sequence[Device]
    ) -> TestCommand:
        environment, settings = test.environment, self.options.changes.applied_to(test.settings)
        is_offline = self.options.sources.offline
        env = _variables(installation, settings, values, settings.packages) | only_these(devices)
        if environment.gpu or environment.is_on_cpu_device:
            env["GPUWHEEL_GPU"] = environment.gpu.name if environment.gpu else "cpu"
            env["GPUWHEEL_TOOLKIT"] = environment.toolkit or ""
        device = devices[0] if devices else None
        return TestCommand(
            settings, values, env, self.contents, device, environment.cuda, self.options.project, is_offline
        )

    def _with_surroundings(
        self, result: TestResult, installation: Installation, devices: Sequence[Device]
    ) -> TestResult:
        """Add to a result what is installed, and which GPU it runs on."""
        assert result.conditions is not None
        gpu = gpu_in_use(self.hardware, devices)
        companions, installed = digests_of(installation.installed_siblings()), installation.venv.versions()
        conditions = structs.replace(result.conditions, companions=companions, installed=installed, gpu=gpu)
        return replace(result, conditions=conditions)

    @property
    def built_extras(self) -> list[Path]:
        """The files that were built beside the wheel."""
        stamp = self.group.wheel.stamp
        return sorted((self.contents.path.parent / stamp.cell).glob("*")) if stamp else []

    @cached_property
    def _extras(self) -> Path:
        """A copy of the files that were built beside the wheel. Artifacts lose the right to be run."""
        copy = make_empty(self.scratch / "extras")
        for file in self.built_extras:
            Path(shutil.copy(file, copy)).chmod(0o755)
        return copy

    @cached_property
    def _project(self) -> Path:
        """The package's folder in a copy of the project, which the tests may change. Any other folder is not copied."""
        project = self.options.project.resolve()
        package = self.group.wheel.package
        folder = package.folder if package else project
        if not any((folder / name).is_file() for name in ("pyproject.toml", "setup.py")):
            return folder
        return copy_project(project, self.scratch / "project") / folder.relative_to(project)


def gpu_in_use(hardware: Hardware, devices: Sequence[Device]) -> GpuInUse | None:
    if not devices:
        return None
    driver = hardware.driver_version if devices[0].vendor == "nvidia" else None
    return GpuInUse(devices[0].name, devices[0].architecture, len(devices), driver)


def _where(environment: TestEnvironment, devices: Sequence[Device]) -> str:
    if devices:
        return f"on {devices[0].name}"
    return "under qemu" if environment.platform != this_platform() else ""


def _variables(
    installation: Installation, settings: TestSettings, values: dict[str, str], packages: Sequence[str] = ()
) -> dict[str, str]:
    env = process.clean_environment() | {"PYTHONDONTWRITEBYTECODE": "1"} | driver_search_path() | installation.env
    env |= process.variables_matching(settings.pass_env)
    env = with_system_packages(env, packages, offline=installation.sources.offline)
    return installation.venv.activated(env) | {name: process.fill(text, values) for name, text in settings.env.items()}
