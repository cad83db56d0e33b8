"""One wheel in one clean environment: install it, load it, and run its tests."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from gpuwheel.core import process, progress
from gpuwheel.core.errors import GpuwheelError, UnavailableError
from gpuwheel.core.files import make_empty
from gpuwheel.core.platforms import this_platform
from gpuwheel.core.source_tree import copy_project
from gpuwheel.gpus.detect import Device, driver_search_path, only_these
from gpuwheel.toolkits.hosts import this_host
from gpuwheel.toolkits.vendors import vendor_of_gpu, vendor_of_library
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.schema import TestSettings
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.plan.cells import Environment
from gpuwheel.wheels.results import TestResult
from gpuwheel.wheels.test.groups import Test, TestGroup, with_command
from gpuwheel.wheels.test.installation import Installation, Sources
from gpuwheel.wheels.test.load import Loaded, hide_sources, load, top_level_modules
from gpuwheel.wheels.test.reports import judged, with_report
from gpuwheel.wheels.test.schedule import Placement


@dataclass(frozen=True)
class TestOptions:
    project: Path
    config: Config | None = None
    command: str | None = None
    """A command to run in place of the one in the settings."""
    requires: tuple[str, ...] = ()
    """Requirements to install besides those in the settings."""
    sources: Sources = field(default_factory=Sources)


@dataclass
class Session:
    group: TestGroup
    contents: Contents
    options: TestOptions
    scratch: Path
    logs: Path

    def run(self, tests: Sequence[tuple[Test, Placement]]) -> Iterator[TestResult]:
        loading, installation = self._install_and_load()
        yield loading
        for test, placement in tests:
            if placement.obstacle:
                yield self._not_run(test, placement.obstacle)
            elif installation:
                yield self._run_command(installation, test, placement.devices)
            else:
                hint = "; test.needs-gpu leaves this test out" if loading.reason and not test.environment.gpu else ""
                yield self._not_run(test, (loading.reason or "the wheel does not load") + hint)

    def _not_run(self, test: Test, reason: str) -> TestResult:
        return TestResult(test.id, "gpu" if test.environment.gpu else "cpu", self.contents.path.name, "not-run", reason)

    def _install_and_load(self) -> tuple[TestResult, Installation | None]:
        """Return an installation only if tests can run in it."""
        load_id, environment, settings = self.group.load_id, self.group.environment, self.group.settings
        log = self.logs / f"{load_id}.log"
        result = TestResult(load_id, "load", self.contents.path.name, "passed", log=log)
        modules = top_level_modules(self.contents) if settings.imports is None else settings.imports
        try:
            with progress.task(f"{load_id}: installing and loading"):
                installation = Installation.create(self.scratch, environment, self.options.sources, log)
                installation.add_wheel(self.contents, self.group.companions, environment)
                values = self._values(environment) | {"project": str(self.options.project)}
                env = _variables(installation, settings, values)
                loaded = load(self.contents, installation.venv, modules, env, installation.local_toolkit)
        except UnavailableError as error:
            return replace(result, status="not-run", reason=error.message, log=None), None
        except GpuwheelError as error:
            return replace(result, status="failed", error=error), None
        if loaded.lacking:
            reason = f"needs {', '.join(loaded.lacking)}, which is not here"
            if self._can_do_without(loaded):
                result = replace(result, reason=f"but for what {reason}")
            else:
                result = replace(result, status="not-run", reason=reason)
        return result, installation if loaded.imported else None

    def _can_do_without(self, loaded: Loaded) -> bool:
        """A row of the test matrix answers only for the libraries of its own GPU's vendor."""
        gpu = self.group.environment.gpu
        lacks_own = gpu is not None and vendor_of_gpu(gpu) in map(vendor_of_library, loaded.lacking)
        is_one_row = self.group.is_matrix_row or self.group.environment.is_on_cpu_device
        return is_one_row and loaded.imported and not lacks_own

    def _values(self, environment: Environment) -> dict[str, str]:
        """Return the placeholders that the row gives. Outside the matrix, the user's axes have their first values."""
        config = self.options.config
        firsts = {name: values[0] for name, values in config.table.test_matrix.axes.items() if values} if config else {}
        return firsts | dict(environment.axes) | {"python": str(environment.python), "cuda": environment.cuda}

    def _run_command(self, installation: Installation, test: Test, devices: Sequence[Device]) -> TestResult:
        environment, settings = test.environment, with_command(test.settings, self.options.command)
        assert settings.command is not None
        emulated = "under qemu" if environment.platform != this_platform() else ""
        result = self._not_run(test, f"on {devices[0].name}" if devices else emulated)
        log, report = self.logs / f"{result.id}.log", self.logs / f"{result.id}.xml"
        values = self._values(environment) | {"project": str(self._project), "wheel": str(self.contents.path)}
        values |= {"junit": str(report), "extras": str(self._extras)}

        env = with_report(_variables(installation, settings, values), settings.command, report)
        env |= only_these(devices)
        if environment.gpu or environment.is_on_cpu_device:
            env["GPUWHEEL_GPU"] = environment.gpu.name if environment.gpu else "cpu"
            env["GPUWHEEL_TOOLKIT"] = environment.toolkit or ""
        folder, failure = make_empty(self.scratch / "cwd"), None
        try:
            with progress.task(f"{result.id}: testing"):
                installation.add(
                    [process.fill(each, values) for each in (*settings.requires, *self.options.requires)], log
                )
                output = process.run(this_host().shell(settings.command, values), env=env, cwd=folder, log=log)
        except process.CommandError as error:
            failure, output = error, error.output
            if not error.remedy:
                error.message = f"the test command exited with status {error.status}"
                advice = "If these tests cannot pass without a GPU, set test.needs-gpu = true."
                error.remedy = "" if environment.gpu else advice
        return judged(replace(result, log=log), failure, output, report, folder, on_gpu=bool(devices))

    @cached_property
    def _extras(self) -> Path:
        """A copy of the files that were built beside the wheel. Artifacts lose the right to be run."""
        stamp = self.group.wheel.stamp
        built, copy = self.contents.path.parent / (stamp.cell if stamp else ""), self.scratch / "extras"
        copy.mkdir()
        for file in built.iterdir() if stamp and built.is_dir() else ():
            Path(shutil.copy(file, copy)).chmod(0o755)
        return copy

    @cached_property
    def _project(self) -> Path:
        """A copy of the project in which the package cannot be imported, so that tests get the installed one."""
        project = self.options.project.resolve()
        package = self.group.wheel.package
        folder = package.folder if package else project
        if not any((folder / name).is_file() for name in ("pyproject.toml", "setup.py")):
            return folder
        copy = copy_project(project, self.scratch / "project") / folder.relative_to(project)
        hide_sources(copy, self.contents, self.scratch)
        return copy


def _variables(installation: Installation, settings: TestSettings, values: dict[str, str]) -> dict[str, str]:
    env = process.clean_environment() | {"PYTHONDONTWRITEBYTECODE": "1"} | driver_search_path() | installation.env
    env |= process.variables_matching(settings.pass_env)
    return installation.venv.activated(env) | {name: process.fill(text, values) for name, text in settings.env.items()}
