"""Which tests run: one on the CPU for each wheel and Python, and the rows of the test matrix on GPUs."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import get_args

from msgspec import structs

from gpuwheel.core import limits
from gpuwheel.core.errors import InputError, suggest
from gpuwheel.core.platforms import Platform, Python
from gpuwheel.gpus.cuda import parse_version
from gpuwheel.toolkits.toolkit import SDKS, Toolkit
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.matrix import Axes, MatrixTable
from gpuwheel.wheels.config.matrix_keys import SanitizerTool
from gpuwheel.wheels.config.schema import TestSettings
from gpuwheel.wheels.config.siblings import outside_siblings
from gpuwheel.wheels.frameworks import FRAMEWORKS
from gpuwheel.wheels.frameworks.protocol import FrameworkRelease
from gpuwheel.wheels.plan.cells import BuildCell, DeviceCode, PairCoverage, TestCell, TestEnvironment
from gpuwheel.wheels.plan.cover import Row, combinations_in, cover, varying_axes

_STRENGTHS = {"each": 1, "pairwise": 2}


def plan_tests(config: Config, wheels: Sequence[BuildCell]) -> tuple[tuple[TestCell, ...], tuple[PairCoverage, ...]]:
    table = MatrixTable.read(config)
    tests: list[TestCell] = []
    coverage = []
    refusals: dict[int, str] = {}
    placed: set[int] = set()
    for package, platform in itertools.product(config.packages, config.platforms):
        own = [cell for cell in wheels if cell.package == package and cell.suits(platform, None, None)]
        matrix = _Matrix(config, table, platform, own)
        given = []
        for index, row in enumerate(table.rows):
            if row.get("platform", platform.name) == platform.name:
                found = matrix.complete(row)
                if isinstance(found, str):
                    refusals.setdefault(index, found)
                else:
                    given.append(found)
                    placed.add(index)
        on_gpus, pairs = matrix.select(given, package.id_of("test", platform))
        tests += [*matrix.cpu_tests(), *on_gpus]
        coverage += [pairs] if on_gpus else []

    for index in sorted(set(range(len(table.rows))) - placed):
        raise InputError(
            f"cannot run: {refusals.get(index, 'its platform is not in `platforms`')}",
            where=config.where(f"test-matrix.rows[{index}]"),
            remedy="Change or remove the row.",
        )
    _check_used(config, table, tests)
    _check_selections(config, tests)
    return tuple(tests), tuple(coverage)


def settings_of_test(config: Config, wheel_id: str, test_id: str) -> TestSettings:
    """Return a test's settings, with the overrides that select it or its wheel. One that is skipped has no command."""
    if config.skips(test_id):
        return TestSettings()
    return config.settings_for(wheel_id, test_id).test


def is_worth_running(settings: TestSettings, environment: TestEnvironment) -> bool:
    """Say whether there is a command, and a device if the command needs one."""
    has_device = environment.gpu is not None or environment.is_on_cpu_device
    return bool(settings.command) and (has_device or not settings.needs_gpu)


class _Matrix:
    """The tests of one package on one platform."""

    def __init__(self, config: Config, table: MatrixTable, platform: Platform, wheels: Sequence[BuildCell]) -> None:
        self._config, self._table, self._platform, self._wheels = config, table, platform, wheels
        self._code = {cell.id: self._code_to_test(cell) for cell in wheels}
        self._tests: dict[Row, TestCell] = {}

    def cpu_tests(self) -> Iterator[TestCell]:
        first_values = tuple((axis, values[0]) for axis, values in self._table.own_axes.items())
        written = self._config.table.test_matrix
        for cell, python in itertools.product(self._wheels, self._config.pythons):
            plain = TestEnvironment(self._platform, python, cell.toolkit, framework=cell.framework, axes=first_values)
            with_each_toolkit = [replace(plain, toolkit=str(code.toolkit)) for code in cell.shipped_code]
            on_cpu_devices = [each for each in with_each_toolkit if each.is_on_cpu_device]
            for environment in dict.fromkeys([*self._with_releases(cell, plain), *on_cpu_devices]):
                if cell.python in (None, python) and self._is_wanted(test := self._test(cell, environment)):
                    yield replace(
                        test,
                        on_pull_requests=not _takes_out(written.pull_request, test.id),
                        on_pushes=not _takes_out(written.push, test.id),
                    )

    def _with_releases(self, cell: BuildCell, on_cpu: TestEnvironment) -> list[TestEnvironment]:
        """Return an environment on the CPU for each release of a framework that is to be tested and is not excluded."""
        releases = [
            FrameworkRelease(framework, version)
            for name, framework in FRAMEWORKS.items()
            for version in self._releases_on_axis(name)
        ]
        if on_cpu.framework or not releases:
            return [on_cpu]
        python = ("python", str(on_cpu.python))
        kept = [each for each in releases if not self._is_excluded((python, (each.name, each.version)))]
        if oldest := cell.stable_framework:
            kept = [each for each in kept if parse_version(each.version) >= parse_version(oldest.version)]
        return [replace(on_cpu, framework=release) for release in kept]

    def complete(self, given: Mapping[str, str]) -> Row | str:
        """Return the first row that has some values, or else why there is none."""
        refusal = "the platform has no wheel for its toolkit"
        if "driver-mode" in given and self._platform.system != "windows":
            return "only Windows has driver modes"
        named = [sdk for sdk in SDKS if sdk in given]
        for axes in self._axes(()):
            if all(sdk in axes for sdk in named):
                narrowed = axes | {axis: (value,) for axis, value in given.items() if axis != "platform"}
                for row in self._product(narrowed):
                    if not (refusal := self._refusal(row)):
                        return row
        return refusal

    def select(self, given: Sequence[Row], name: str) -> tuple[list[TestCell], PairCoverage]:
        given = [row for row in dict.fromkeys(given) if self._is_wanted(self._tests[row])]
        listed = given if self._table.select == "rows" else ()
        possible = (row for axes in self._axes(listed) for row in self._product(axes) if not self._is_excluded(row))
        allowed = [row for row in possible if not self._refusal(row) and self._is_wanted(self._tests[row])]
        if strength := _STRENGTHS.get(self._table.select):
            order = {row: index for index, row in enumerate(allowed)}
            chosen = sorted(cover(allowed, strength, given), key=lambda row: order.get(row, -1))
        else:
            chosen = given if self._table.select == "rows" else list(dict.fromkeys([*given, *allowed]))

        written = self._config.table.test_matrix
        for_pull_requests, for_pushes = self._tier(written.pull_request, chosen), self._tier(written.push, chosen)
        tests = [
            replace(self._tests[row], on_pull_requests=row in for_pull_requests, on_pushes=row in for_pushes)
            for row in chosen
        ]
        axes = varying_axes(allowed)
        pairs = {pair for row in allowed for pair in combinations_in(row, axes, 2) if len(pair) == 2}
        missing = pairs.difference(*(combinations_in(row, axes, 2) for row in chosen))
        texts = (" with ".join(f"{axis} {value}" for axis, value in pair) for pair in sorted(missing))
        return tests, PairCoverage(name, len(tests), len(pairs), tuple(texts))

    def _tier(self, words: Sequence[str], chosen: Sequence[Row]) -> set[Row]:
        """Return the rows that one kind of event runs. If `words` only take tests out, they start from all."""
        chosen = [row for row in chosen if not _takes_out(words, self._tests[row].id)]
        if words and all(word.startswith("!") for word in words):
            return set(chosen)
        rows: set[Row] = set()
        for word in words:
            if word in _STRENGTHS:
                rows.update(cover(chosen, _STRENGTHS[word]))
            else:
                rows.update(row for row in chosen if word == "all" or fnmatchcase(self._tests[row].id, word))
        return rows

    def _code_to_test(self, cell: BuildCell) -> Sequence[DeviceCode]:
        return [code for code in cell.promised_code if code.toolkit.exists_for(self._platform)]

    def _releases_on_axis(self, name: str) -> tuple[str, ...]:
        """Return the releases of a framework that the table asks to test with, in wheels not built against one."""
        serve_all = all(cell.abi == "pure" or cell.stable_framework for cell in self._wheels)
        return self._table.axes.get(name) or (self._config.table.versions(name) if serve_all else ())

    def _pythons(self) -> tuple[str, ...]:
        return self._table.axes.get("python") or tuple(map(str, self._config.pythons))

    def _axes(self, rows: Sequence[Row]) -> Iterator[Axes]:
        """Yield the axes of each back end. One that the table does not list has the values of `rows`, if any."""
        table, codes = self._table, [code for each in self._code.values() for code in each]
        for sdk in dict.fromkeys(code.toolkit.sdk for code in codes):
            own = [code for code in codes if code.toolkit.sdk == sdk]
            usual: Axes = {"python": self._pythons(), sdk: tuple(code.toolkit.version for code in own)}
            for release in (cell.framework for cell in self._wheels if cell.framework):
                usual[release.name] = (*usual.get(release.name, ()), release.version)
            for name in FRAMEWORKS:
                usual.setdefault(name, self._releases_on_axis(name) or ("",))
            usual |= {"source": ("wheels",)} if sdk == "cuda" else {}
            usual |= {"gpu": tuple(gpu.name for code in own for gpu in code.gpus), "gpu-count": ("1",)}
            usual |= {"driver-mode": ("",)} if (sdk, self._platform.system) == ("cuda", "windows") else {}
            usual |= {"sanitizer": ("none",)} if sdk == "cuda" else {}
            axes = {}
            for axis, values in (usual | table.own_axes).items():
                in_rows = [value for row in rows for name, value in row if name == axis]
                listed = table.axes.get(axis) or table.own_axes.get(axis)
                axes[axis] = tuple(dict.fromkeys(listed or in_rows or values))
            yield axes

    def _product(self, axes: Axes) -> Iterator[Row]:
        if (size := math.prod(map(len, axes.values()))) > limits.TEST_COMBINATIONS:
            raise InputError(
                f"has {size:,} combinations, and at most {limits.TEST_COMBINATIONS:,} are considered",
                where=self._config.where("test-matrix"),
                remedy="Drop an axis, or some of its values.",
            )
        return itertools.product(*([(axis, value) for value in values] for axis, values in axes.items()))

    def _is_excluded(self, row: Row) -> bool:
        values = {*row, ("platform", self._platform.name)}
        return any(values.issuperset(excluded.items()) for excluded in self._table.exclude)

    def _test(self, cell: BuildCell, environment: TestEnvironment) -> TestCell:
        test_id = cell.package.id_of("test", environment.name)
        settings = settings_of_test(self._config, cell.id, test_id)
        if environment.sanitizer:
            settings = structs.replace(settings, sanitizer=environment.sanitizer)
        siblings = outside_siblings(self._config.settings_for(cell.id, test_id).siblings)
        return TestCell(cell, environment, settings, outside_siblings=siblings)

    def _is_wanted(self, test: TestCell) -> bool:
        return is_worth_running(test.settings, test.environment)

    def _sanitizer_in(self, row: Mapping[str, str]) -> SanitizerTool | None:
        if "sanitizer" in self._table.own_axes:
            return None
        return next((tool for tool in get_args(SanitizerTool) if tool == row.get("sanitizer")), None)

    def _refusal(self, row: Row) -> str:
        """Say why a row cannot run. If it can, remember its test."""
        values = dict(row)
        python, gpu = Python.parse(values["python"]), self._config.gpu(values["gpu"])
        runtime = next(Toolkit(sdk, values[sdk]) for sdk in SDKS if sdk in values)
        if gpu.vendor != runtime.vendor or (runtime.cuda and gpu.capability < min(runtime.cuda.capabilities)):
            return f"{runtime.title} does not run on {gpu.name}"
        sanitizer = self._sanitizer_in(values)
        if sanitizer and not runtime.cuda:
            return "compute-sanitizer works only on NVIDIA GPUs"
        offered = [
            (cell, code)
            for cell in self._wheels
            for code in self._code[cell.id]
            if cell.suits(self._platform, python, None) and _has_release(cell, values) and _runs_with(code, runtime)
        ]
        serving = [
            (cell, code) for cell, code in offered if any(each.architecture == gpu.architecture for each in code.gpus)
        ]
        if not serving:
            return f"no wheel for Python {python} runs with {runtime.title}" + (f" on {gpu.name}" if offered else "")
        # The newest that is not newer than the runtime, or else the oldest.
        older = [each for each in serving if each[1].toolkit.numbers <= runtime.numbers]
        cell, code = max(older, key=lambda each: each[1].toolkit.numbers) if older else serving[0]
        release = cell.framework or _release_in(
            {axis: value for axis, value in row if axis not in self._table.own_axes}
        )
        if release and not cell.framework:
            index = release.framework.index_for(release.version, runtime, self._platform, exact=True)
            if index is None:
                return f"{release.framework.title} {release.version} has no build for {runtime.title}"
            release = replace(release, index=index)
        is_named = "cuda" in self._table.axes or any("cuda" in each for each in self._table.rows)
        environment = TestEnvironment(
            self._platform,
            python,
            str(code.toolkit),
            gpu,
            runtime=runtime.version if runtime.cuda and is_named else None,
            source=values.get("source", "wheels"),
            gpu_count=int(values["gpu-count"]),
            driver_mode=values.get("driver-mode") or None,
            sanitizer=sanitizer,
            framework=release,
            axes=tuple((axis, values[axis]) for axis in self._table.own_axes),
        )
        self._tests[row] = self._test(cell, environment)
        return ""


def _takes_out(words: Sequence[str], test_id: str) -> bool:
    return any(word.startswith("!") and fnmatchcase(test_id, word[1:]) for word in words)


def _release_in(row: Mapping[str, str]) -> FrameworkRelease | None:
    for name, framework in FRAMEWORKS.items():
        if row.get(name):
            return FrameworkRelease(framework, row[name])
    return None


def _has_release(cell: BuildCell, row: Mapping[str, str]) -> bool:
    """Say whether a wheel is built against the framework's release that a row names, if it names one."""
    release = cell.framework
    return release is None or row.get(release.name, release.version) == release.version


def _runs_with(code: DeviceCode, runtime: Toolkit) -> bool:
    """CUDA code runs with later runtimes of its major version. Bindings without kernels run with any."""
    built = code.toolkit
    if not (built.cuda and runtime.cuda):
        return built == runtime
    return not code.reasons or (built.cuda.major == runtime.cuda.major and built.cuda <= runtime.cuda)


def _check_used(config: Config, table: MatrixTable, tests: Sequence[TestCell]) -> None:
    """A value that no row can have is a mistake, unless nothing is tested on a GPU at all."""
    rows = [test.environment for test in tests if test.environment.gpu]
    if table.select == "rows" or not (tests or config.table.test.command):
        return
    used: dict[str, set[str | None]] = {
        "python": {str(row.python) for row in rows},
        "cuda": {row.runtime for row in rows},
        "gpu": {row.gpu.name for row in rows if row.gpu},
    }
    for axis, values in used.items():
        for value in table.axes.get(axis, ()):
            if value not in values and all(row.get(axis) != value for row in table.exclude):
                raise InputError(
                    f"no test can run with {value}",
                    where=config.where(f"test-matrix.{axis}"),
                    remedy="Remove it, or build a wheel for it: a Python must be in `python` and a GPU in `gpus`, and "
                    "a runtime needs a toolkit in `cuda` of its major version that is not newer.",
                )


def _check_selections(config: Config, tests: Sequence[TestCell]) -> None:
    """A slip here would leave GPUs untested without a word."""
    words = ("all", *_STRENGTHS)
    on_gpus = [test for test in tests if test.environment.gpu]
    written = config.table.test_matrix
    for key, tier in (("pull-request", written.pull_request), ("push", written.push)):
        for word in tier:
            candidates = tests if word.startswith("!") else on_gpus
            if word not in words and not any(fnmatchcase(test.id, word.removeprefix("!")) for test in candidates):
                advice = "Write all, pairwise, each, globs of test ids, or [] for no test."
                raise InputError(
                    f"{word!r} selects no test",
                    where=config.where(f"test-matrix.{key}"),
                    remedy=suggest(word, words, otherwise=advice),
                )
