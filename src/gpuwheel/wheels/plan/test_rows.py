"""Turns a row of the test matrix into a GPU test, by finding the wheel that runs with the row's values."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast, get_args

from gpuwheel.core.platforms import Platform, Python
from gpuwheel.gpus.models import Gpu
from gpuwheel.toolkits.toolkit import SDKS, Toolkit
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.matrix import MatrixTable
from gpuwheel.wheels.config.matrix_keys import SanitizerTool
from gpuwheel.wheels.frameworks import FRAMEWORKS
from gpuwheel.wheels.frameworks.protocol import FrameworkRelease
from gpuwheel.wheels.plan.cells import BuildCell, DeviceCode, TestEnvironment
from gpuwheel.wheels.plan.cover import Row


class UnrunnableRowError(Exception):
    """No test can run with a row's values. The message says why."""


class WheelCode(NamedTuple):
    """A wheel, and the device code of one of the toolkits that it is tested with."""

    wheel: BuildCell
    code: DeviceCode


class RowResolver:
    """Finds the wheel and the environment for rows of one package on one platform."""

    def __init__(self, config: Config, table: MatrixTable, platform: Platform, wheels: Sequence[BuildCell]) -> None:
        self._config = config
        self._table = table
        self._platform = platform
        self._names_runtime = "cuda" in table.axes or any("cuda" in row for row in table.rows)
        self.candidates: list[WheelCode] = []
        for wheel in wheels:
            for code in wheel.promised_code:
                if code.toolkit.exists_for(platform):
                    self.candidates.append(WheelCode(wheel, code))

    def resolve(self, row: Row) -> tuple[BuildCell, TestEnvironment]:
        """Return the wheel that a row tests, and the test's environment. Raises UnrunnableRowError if none fits."""
        values = dict(row)
        python = Python.parse(values["python"])
        gpu = self._config.gpu(values["gpu"])
        runtime = next(Toolkit(sdk, values[sdk]) for sdk in SDKS if sdk in values)
        if gpu.vendor != runtime.vendor or (runtime.cuda and gpu.capability < min(runtime.cuda.capabilities)):
            raise UnrunnableRowError(f"{runtime.title} does not run on {gpu.name}")

        sanitizer = self._sanitizer_in(values)
        if sanitizer and not runtime.cuda:
            raise UnrunnableRowError("compute-sanitizer works only on NVIDIA GPUs")

        wheel, code = self._choose_wheel(values, python, gpu, runtime)
        runtime_version = None
        if runtime.cuda and self._names_runtime:
            runtime_version = runtime.version
        environment = TestEnvironment(
            self._platform,
            python,
            str(code.toolkit),
            gpu,
            runtime=runtime_version,
            source=values.get("source", "wheels"),
            gpu_count=int(values["gpu-count"]),
            driver_mode=values.get("driver-mode") or None,
            sanitizer=sanitizer,
            framework=wheel.framework or self._release_in(values, runtime),
            axes=tuple((axis, values[axis]) for axis in self._table.own_axes),
        )
        return wheel, environment

    def _choose_wheel(self, values: Mapping[str, str], python: Python, gpu: Gpu, runtime: Toolkit) -> WheelCode:
        """Return the wheel of the newest toolkit that is not newer than the runtime, or else the first that fits."""
        installable = []
        for candidate in self.candidates:
            wheel, code = candidate
            if wheel.suits(self._platform, python, None) and _has_release(wheel, values) and _runs_with(code, runtime):
                installable.append(candidate)
        if not installable:
            raise UnrunnableRowError(f"no wheel for Python {python} runs with {runtime.title}")

        serving = [candidate for candidate in installable if _serves(candidate.code, gpu)]
        if not serving:
            raise UnrunnableRowError(f"no wheel for Python {python} runs with {runtime.title} on {gpu.name}")

        not_newer = [candidate for candidate in serving if candidate.code.toolkit.numbers <= runtime.numbers]
        return max(not_newer, key=lambda candidate: candidate.code.toolkit.numbers, default=serving[0])

    def _sanitizer_in(self, values: Mapping[str, str]) -> SanitizerTool | None:
        """Return the compute-sanitizer tool that a row names, unless `sanitizer` is an axis of the project's own."""
        tool = values.get("sanitizer")
        if "sanitizer" in self._table.own_axes or tool not in get_args(SanitizerTool):
            return None
        return cast(SanitizerTool, tool)

    def _release_in(self, values: Mapping[str, str], runtime: Toolkit) -> FrameworkRelease | None:
        """Return the framework release that a row names, with the index that has its build for the runtime."""
        for name, framework in FRAMEWORKS.items():
            version = values.get(name)
            if version and name not in self._table.own_axes:
                index = framework.index_for(version, runtime, self._platform, exact=True)
                if index is None:
                    raise UnrunnableRowError(f"{framework.title} {version} has no build for {runtime.title}")
                return FrameworkRelease(framework, version, index)
        return None


def _has_release(wheel: BuildCell, values: Mapping[str, str]) -> bool:
    """Say whether a wheel is built against the framework's release that a row names, if it names one."""
    release = wheel.framework
    return release is None or values.get(release.name, release.version) == release.version


def _runs_with(code: DeviceCode, runtime: Toolkit) -> bool:
    """Say whether device code runs with a runtime.

    CUDA code runs with later runtimes of its major version, and bindings without kernels run with any. Other vendors'
    code needs the version that built it.
    """
    built = code.toolkit
    if not (built.cuda and runtime.cuda):
        return built == runtime
    if not code.reasons:
        return True
    return built.cuda.major == runtime.cuda.major and built.cuda <= runtime.cuda


def _serves(code: DeviceCode, gpu: Gpu) -> bool:
    """Say whether device code is promised for a GPU, or for another of the same architecture."""
    return any(served.architecture == gpu.architecture for served in code.gpus)
