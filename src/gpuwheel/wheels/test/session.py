"""One wheel in one clean environment: install it, load it, and run its tests."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import msgspec

from gpuwheel.core import process, progress
from gpuwheel.core.errors import GpuwheelError, UnavailableError
from gpuwheel.core.files import make_empty
from gpuwheel.core.platforms import Python, this_platform
from gpuwheel.core.source_tree import copy_project
from gpuwheel.gpus.detect import driver_search_path, only_these
from gpuwheel.gpus.libraries import vendor_of_library
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.packages import Package
from gpuwheel.wheels.config.schema import TestSettings
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.plan.cells import Environment
from gpuwheel.wheels.results import TestResult
from gpuwheel.wheels.stamp import Stamp
from gpuwheel.wheels.test.installation import Installation, Sources
from gpuwheel.wheels.test.load import Loaded, hide_sources, load, top_level_modules
from gpuwheel.wheels.test.reports import judged, with_report
from gpuwheel.wheels.test.schedule import TestRun


@dataclass(frozen=True)
class TestOptions:
    project: Path
    config: Config | None = None
    """Its settings win over those that the wheel recorded."""
    pythons: tuple[Python, ...] = ()
    command: str | None = None
    requires: tuple[str, ...] = ()
    sources: Sources = field(default_factory=Sources)
    others: tuple[Path, ...] = ()
    """Wheels among which those of the repository's other packages are looked for."""
    promised_only: bool = False
    """Whether to leave alone a GPU that the wheel does not promise."""
    load_only: bool = False
    is_planned: bool = False
    """Whether the runs are rows of the test matrix, and not all that this machine can do."""


@dataclass
class Session:
    contents: Contents
    stamp: Stamp | None
    environment: Environment
    """Decides the Python and the CUDA runtime of all the runs."""
    companions: Sequence[Path]
    options: TestOptions
    scratch: Path
    logs: Path

    def settings(self, environment: Environment) -> TestSettings:
        config, options, test_id = self.options.config, self.options, self._id(environment)
        if config and (self.stamp is None or self._package):
            settings = TestSettings() if config.skips(test_id) else config.settings_for(test_id).test
        else:
            settings = self.stamp.test if self.stamp else TestSettings()
        requires = (*settings.requires, *options.requires)
        return msgspec.structs.replace(settings, command=options.command or settings.command, requires=requires)

    def run(self, runs: Sequence[TestRun]) -> Iterator[TestResult]:
        loading, installation = self._install_and_load()
        yield loading
        for run in runs:
            if installation and not run.obstacle:
                yield self._run_command(installation, run)
            else:
                hint = "; test.needs-gpu leaves this test out" if loading.reason and not run.environment.gpu else ""
                yield self.not_run(run, (loading.reason or "the wheel does not load") + hint)

    def not_run(self, run: TestRun, reason: str = "") -> TestResult:
        environment, wheel = run.environment, self.contents.path.name
        return TestResult(
            self._id(environment), "gpu" if environment.gpu else "cpu", wheel, "not-run", run.obstacle or reason
        )

    @cached_property
    def _package(self) -> Package | None:
        config = self.options.config
        return config.package_named(self.stamp.project) if config and self.stamp else None

    def _id(self, environment: Environment) -> str:
        return self._package.id_of("test", environment.name) if self._package else f"test-{environment.name}"

    def _install_and_load(self) -> tuple[TestResult, Installation | None]:
        """Return an installation only if tests can run in it."""
        load_id = "load" + self._id(self.environment).removeprefix("test").removesuffix("-cpu")
        log = self.logs / f"{load_id}.log"
        result = TestResult(load_id, "load", self.contents.path.name, "passed", log=log)
        settings = self.settings(self.environment)
        modules = top_level_modules(self.contents) if settings.imports is None else settings.imports
        try:
            with progress.task(f"{load_id}: installing and loading"):
                installation = Installation.create(self.scratch, self.environment, self.options.sources, log)
                installation.add_wheel(
                    self.contents, self.companions, self.environment, self.stamp.torch_backend if self.stamp else None
                )
                values = self._values(self.environment) | {"project": str(self.options.project)}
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
        gpu = self.environment.gpu
        lacks_own = gpu is not None and gpu.vendor in map(vendor_of_library, loaded.lacking)
        is_one_row = self.options.is_planned or self.environment.is_on_cpu_device
        return is_one_row and loaded.imported and not lacks_own

    def _values(self, environment: Environment) -> dict[str, str]:
        """Return the placeholders that the row gives. Outside the matrix, the user's axes have their first values."""
        config = self.options.config
        firsts = {name: values[0] for name, values in config.table.test_matrix.axes.items() if values} if config else {}
        return firsts | dict(environment.axes) | {"python": str(environment.python), "cuda": environment.cuda}

    def _run_command(self, installation: Installation, run: TestRun) -> TestResult:
        environment, settings = run.environment, self.settings(run.environment)
        assert settings.command is not None
        emulated = "under qemu" if environment.platform != this_platform() else ""
        result = self.not_run(run, f"on {run.devices[0].name}" if run.devices else emulated)
        log, report = self.logs / f"{result.id}.log", self.logs / f"{result.id}.xml"
        values = self._values(environment) | {"project": str(self._project), "wheel": str(self.contents.path)}
        values |= {"junit": str(report), "extras": str(self._extras)}

        env = with_report(_variables(installation, settings, values), settings.command, report)
        env |= only_these(run.devices)
        if environment.gpu or environment.is_on_cpu_device:
            env["GPUWHEEL_GPU"] = environment.gpu.name if environment.gpu else "cpu"
            env["GPUWHEEL_TOOLKIT"] = environment.toolkit or ""
        folder, failure = make_empty(self.scratch / "cwd"), None
        try:
            with progress.task(f"{result.id}: testing"):
                installation.add([process.fill(each, values) for each in settings.requires], log)
                output = process.run(process.shell(settings.command, values), env=env, cwd=folder, log=log)
        except process.CommandError as error:
            failure, output = error, error.output
            if not error.remedy:
                error.message = f"the test command exited with status {error.status}"
                advice = "If these tests cannot pass without a GPU, set test.needs-gpu = true."
                error.remedy = "" if environment.gpu else advice
        return judged(replace(result, log=log), failure, output, report, folder, on_gpu=bool(run.devices))

    @cached_property
    def _extras(self) -> Path:
        """A copy of the files that were built beside the wheel. Artifacts lose the right to be run."""
        built, copy = self.contents.path.parent / (self.stamp.cell if self.stamp else ""), self.scratch / "extras"
        copy.mkdir()
        for file in built.iterdir() if self.stamp and built.is_dir() else ():
            Path(shutil.copy(file, copy)).chmod(0o755)
        return copy

    @cached_property
    def _project(self) -> Path:
        """A copy of the project in which the package cannot be imported, so that tests get the installed one."""
        project = self.options.project.resolve()
        folder = self._package.folder if self._package else project
        if not any((folder / name).is_file() for name in ("pyproject.toml", "setup.py")):
            return folder
        copy = copy_project(project, self.scratch / "project") / folder.relative_to(project)
        hide_sources(copy, self.contents, self.scratch)
        return copy


def _variables(installation: Installation, settings: TestSettings, values: dict[str, str]) -> dict[str, str]:
    env = process.clean_environment() | {"PYTHONDONTWRITEBYTECODE": "1"} | driver_search_path() | installation.env
    env |= process.variables_matching(settings.pass_env)
    return installation.venv.activated(env) | {name: process.fill(text, values) for name, text in settings.env.items()}
