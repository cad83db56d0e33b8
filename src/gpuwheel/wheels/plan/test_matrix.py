"""Plans the tests: one on the CPU for each wheel and Python, and the rows of the test matrix on GPUs."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from msgspec import structs

from gpuwheel.core import limits
from gpuwheel.core.errors import InputError, suggest
from gpuwheel.core.platforms import Platform, Python
from gpuwheel.gpus.cuda import parse_version
from gpuwheel.toolkits.toolkit import SDKS, SdkName
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.matrix import Axes, MatrixTable
from gpuwheel.wheels.config.schema import TestSettings
from gpuwheel.wheels.config.siblings import outside_siblings
from gpuwheel.wheels.frameworks import FRAMEWORKS
from gpuwheel.wheels.frameworks.protocol import FrameworkRelease
from gpuwheel.wheels.plan.cells import BuildCell, PairCoverage, TestCell, TestEnvironment
from gpuwheel.wheels.plan.cover import Combination, Row, combinations_in, cover, varying_axes
from gpuwheel.wheels.plan.test_rows import RowResolver, UnrunnableRowError

_STRENGTHS = {"each": 1, "pairwise": 2}
"""For each way of selecting rows, the size of the combinations of values that it has to cover."""


def plan_tests(config: Config, wheels: Sequence[BuildCell]) -> tuple[tuple[TestCell, ...], tuple[PairCoverage, ...]]:
    """Return the tests of all wheels, and the pair coverage of each package and platform that has GPU tests."""
    table = MatrixTable.read(config)
    tests: list[TestCell] = []
    coverage = []
    # A listed row is a mistake only if it can run for no package on any platform.
    runnable: set[int] = set()
    reasons: dict[int, str] = {}

    for package, platform in itertools.product(config.packages, config.platforms):
        own_wheels = [cell for cell in wheels if cell.package == package and cell.suits(platform, None, None)]
        matrix = _Matrix(config, table, platform, own_wheels)
        listed_rows = []
        for index, row in enumerate(table.rows):
            if row.get("platform", platform.name) != platform.name:
                continue
            try:
                listed_rows.append(matrix.complete(row))
            except UnrunnableRowError as error:
                reasons.setdefault(index, str(error))
            else:
                runnable.add(index)

        gpu_tests, pairs = matrix.gpu_tests(listed_rows, package.id_of("test", platform))
        tests += [*matrix.cpu_tests(), *gpu_tests]
        if gpu_tests:
            coverage.append(pairs)

    for index in range(len(table.rows)):
        if index not in runnable:
            reason = reasons.get(index, "its platform is not in `platforms`")
            where = config.where(f"test-matrix.rows[{index}]")
            raise InputError(f"cannot run: {reason}", where=where, remedy="Change or remove the row.")
    _check_values_are_used(config, table, tests)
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
    """The test matrix of one package on one platform."""

    def __init__(self, config: Config, table: MatrixTable, platform: Platform, wheels: Sequence[BuildCell]) -> None:
        self._config = config
        self._table = table
        self._platform = platform
        self._wheels = wheels
        self._resolver = RowResolver(config, table, platform, wheels)
        self._tests: dict[Row, TestCell] = {}

    def cpu_tests(self) -> Iterator[TestCell]:
        """Yield the tests that need no GPU, for each wheel and each Python that it installs on."""
        written = self._config.table.test_matrix
        for wheel, python in itertools.product(self._wheels, self._config.pythons):
            if wheel.python not in (None, python):
                continue
            for environment in self._cpu_environments(wheel, python):
                test = self._make_test(wheel, environment)
                if is_worth_running(test.settings, environment):
                    yield replace(
                        test,
                        on_pull_requests=not _is_deselected(test.id, written.pull_request),
                        on_pushes=not _is_deselected(test.id, written.push),
                    )

    def _cpu_environments(self, wheel: BuildCell, python: Python) -> list[TestEnvironment]:
        """Return a wheel's environments without a GPU: one for each framework release, and one for each CPU device."""
        first_values = tuple((axis, values[0]) for axis, values in self._table.own_axes.items())
        plain = TestEnvironment(self._platform, python, wheel.toolkit, framework=wheel.framework, axes=first_values)
        environments = self._with_releases(wheel, plain)
        for code in wheel.shipped_code:
            with_toolkit = replace(plain, toolkit=str(code.toolkit))
            if with_toolkit.is_on_cpu_device:
                environments.append(with_toolkit)
        return list(dict.fromkeys(environments))

    def _with_releases(self, wheel: BuildCell, on_cpu: TestEnvironment) -> list[TestEnvironment]:
        """Return a copy of `on_cpu` for each framework release that is to be tested and is not excluded."""
        releases = []
        for name, framework in FRAMEWORKS.items():
            for version in self._releases_on_axis(name):
                releases.append(FrameworkRelease(framework, version))
        if on_cpu.framework or not releases:
            return [on_cpu]

        oldest = wheel.stable_framework
        environments = []
        for release in releases:
            row = (("python", str(on_cpu.python)), (release.name, release.version))
            is_too_old = oldest is not None and parse_version(release.version) < parse_version(oldest.version)
            if not is_too_old and not self._is_excluded(row):
                environments.append(replace(on_cpu, framework=release))
        return environments

    def complete(self, given: Mapping[str, str]) -> Row:
        """Fill in the axes that a listed row leaves out, with the first values that can run.

        Raises UnrunnableRowError, with the reason of the last attempt, if no values can.
        """
        if "driver-mode" in given and self._platform.system != "windows":
            raise UnrunnableRowError("only Windows has driver modes")

        named_sdks = given.keys() & SDKS
        fixed_axes = {axis: (value,) for axis, value in given.items() if axis != "platform"}
        failure = UnrunnableRowError("the platform has no wheel for its toolkit")
        for axes in self._axes_of_each_sdk(()):
            if not named_sdks.issubset(axes):
                continue
            for row in self._product(axes | fixed_axes):
                try:
                    self._test_of(row)
                except UnrunnableRowError as error:
                    failure = error
                else:
                    return row
        raise failure

    def gpu_tests(self, listed_rows: Sequence[Row], name: str) -> tuple[list[TestCell], PairCoverage]:
        """Return the GPU tests that `select` chooses, the listed rows among them, and the pairs that they cover."""
        listed_rows = [row for row in dict.fromkeys(listed_rows) if self._can_run(row)]
        if self._table.select == "rows":
            allowed = self._allowed_rows(listed_rows)
            chosen = listed_rows
        elif self._table.select == "all":
            allowed = self._allowed_rows(())
            chosen = list(dict.fromkeys([*listed_rows, *allowed]))
        else:
            allowed = self._allowed_rows(())
            positions = {row: index for index, row in enumerate(allowed)}
            chosen = cover(allowed, _STRENGTHS[self._table.select], listed_rows)
            chosen.sort(key=lambda row: positions.get(row, -1))

        written = self._config.table.test_matrix
        for_pull_requests = self._rows_of_tier(written.pull_request, chosen)
        for_pushes = self._rows_of_tier(written.push, chosen)
        tests = []
        for row in chosen:
            test = self._test_of(row)
            tests.append(replace(test, on_pull_requests=row in for_pull_requests, on_pushes=row in for_pushes))
        return tests, _pair_coverage(name, allowed, chosen)

    def _allowed_rows(self, listed_rows: Sequence[Row]) -> list[Row]:
        """Return every combination of the axes' values that can run and is not excluded."""
        allowed = []
        for axes in self._axes_of_each_sdk(listed_rows):
            for row in self._product(axes):
                if not self._is_excluded(row) and self._can_run(row):
                    allowed.append(row)
        return allowed

    def _rows_of_tier(self, words: Sequence[str], chosen: Sequence[Row]) -> set[Row]:
        """Return the rows that one kind of event runs, given the value of `pull-request` or `push`.

        If all of `words` start with `!`, the event runs every row that they do not remove.
        """
        remaining = [row for row in chosen if not _is_deselected(self._test_of(row).id, words)]
        if words and all(word.startswith("!") for word in words):
            return set(remaining)

        rows: set[Row] = set()
        for word in words:
            if word in _STRENGTHS:
                rows.update(cover(remaining, _STRENGTHS[word]))
            elif word == "all":
                rows.update(remaining)
            else:
                rows.update(row for row in remaining if fnmatchcase(self._test_of(row).id, word))
        return rows

    def _releases_on_axis(self, name: str) -> tuple[str, ...]:
        """Return the releases of a framework to test with, for wheels that are not tied to one release."""
        if listed := self._table.axes.get(name):
            return listed
        if all(wheel.abi == "pure" or wheel.stable_framework for wheel in self._wheels):
            return self._config.table.versions(name)
        return ()

    def _axes_of_each_sdk(self, rows: Sequence[Row]) -> Iterator[Axes]:
        """Yield the axes of each SDK that the wheels use.

        An axis has the values that the configuration lists for it, or else those that it has in `rows`, or else its
        defaults.
        """
        table = self._table
        sdks = dict.fromkeys(code.toolkit.sdk for _, code in self._resolver.candidates)
        for sdk in sdks:
            axes = {}
            for axis, defaults in (self._default_axes(sdk) | table.own_axes).items():
                listed = table.axes.get(axis) or table.own_axes.get(axis)
                values = listed or _values_on_axis(rows, axis) or defaults
                axes[axis] = tuple(dict.fromkeys(values))
            yield axes

    def _default_axes(self, sdk: SdkName) -> Axes:
        """Return the built-in axes of one SDK, with the values that follow from the wheels. "" stands for none."""
        versions = []
        gpu_names = []
        for _, code in self._resolver.candidates:
            if code.toolkit.sdk == sdk:
                versions.append(code.toolkit.version)
                gpu_names += [gpu.name for gpu in code.gpus]

        axes: Axes = {"python": tuple(map(str, self._config.pythons)), sdk: tuple(versions)}
        for wheel in self._wheels:
            if release := wheel.framework:
                axes[release.name] = (*axes.get(release.name, ()), release.version)
        for name in FRAMEWORKS:
            axes.setdefault(name, self._releases_on_axis(name) or ("",))

        # The order of the axes decides the order of the tests.
        if sdk == "cuda":
            axes["source"] = ("wheels",)
        axes["gpu"] = tuple(gpu_names)
        axes["gpu-count"] = ("1",)
        if sdk == "cuda":
            if self._platform.system == "windows":
                axes["driver-mode"] = ("",)
            axes["sanitizer"] = ("none",)
        return axes

    def _product(self, axes: Axes) -> Iterator[Row]:
        """Return every combination of the axes' values. Raises InputError if there are too many."""
        size = math.prod(map(len, axes.values()))
        if size > limits.TEST_COMBINATIONS:
            raise InputError(
                f"has {size:,} combinations, and at most {limits.TEST_COMBINATIONS:,} are considered",
                where=self._config.where("test-matrix"),
                remedy="Drop an axis, or some of its values.",
            )
        columns = []
        for axis, values in axes.items():
            columns.append([(axis, value) for value in values])
        return itertools.product(*columns)

    def _is_excluded(self, row: Row) -> bool:
        """Say whether a row has all the values of any entry of `exclude`."""
        values = {*row, ("platform", self._platform.name)}
        return any(values.issuperset(excluded.items()) for excluded in self._table.exclude)

    def _can_run(self, row: Row) -> bool:
        """Say whether a wheel fits a row, and its test has a command to run."""
        try:
            test = self._test_of(row)
        except UnrunnableRowError:
            return False
        return is_worth_running(test.settings, test.environment)

    def _test_of(self, row: Row) -> TestCell:
        """Return the test of a complete row. Raises UnrunnableRowError if no wheel fits it."""
        if row not in self._tests:
            wheel, environment = self._resolver.resolve(row)
            self._tests[row] = self._make_test(wheel, environment)
        return self._tests[row]

    def _make_test(self, wheel: BuildCell, environment: TestEnvironment) -> TestCell:
        """Return the test of a wheel in an environment, with the overrides that select either applied."""
        test_id = wheel.package.id_of("test", environment.name)
        settings = settings_of_test(self._config, wheel.id, test_id)
        if environment.sanitizer:
            settings = structs.replace(settings, sanitizer=environment.sanitizer)
        siblings = outside_siblings(self._config.settings_for(wheel.id, test_id).siblings)
        return TestCell(wheel, environment, settings, outside_siblings=siblings)


def _is_deselected(test_id: str, words: Sequence[str]) -> bool:
    """Say whether a `!GLOB` among the words of `pull-request` or `push` matches a test."""
    return any(word.startswith("!") and fnmatchcase(test_id, word[1:]) for word in words)


def _values_on_axis(rows: Sequence[Row], axis: str) -> list[str]:
    return [value for name, value in itertools.chain.from_iterable(rows) if name == axis]


def _pair_coverage(name: str, allowed: Sequence[Row], chosen: Sequence[Row]) -> PairCoverage:
    """Count the pairs of values in the allowed rows, and describe those that no chosen row has."""
    axes = varying_axes(allowed)
    possible: set[Combination] = set()
    for row in allowed:
        possible.update(pair for pair in combinations_in(row, axes, 2) if len(pair) == 2)

    missing = set(possible)
    for row in chosen:
        missing -= combinations_in(row, axes, 2)

    descriptions = []
    for (axis, value), (other_axis, other_value) in sorted(missing):
        descriptions.append(f"{axis} {value} with {other_axis} {other_value}")
    return PairCoverage(name, len(chosen), len(possible), tuple(descriptions))


def _check_values_are_used(config: Config, table: MatrixTable, tests: Sequence[TestCell]) -> None:
    """Refuse a listed Python, CUDA version or GPU that no test uses and that `exclude` does not mention.

    Nothing is checked if only the listed rows run, or if there is no test at all.
    """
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
    """Refuse a word of `pull-request` or `push` that selects no test. A typo would silently leave GPUs untested."""
    words = ("all", *_STRENGTHS)
    on_gpus = [test for test in tests if test.environment.gpu]
    written = config.table.test_matrix
    for key, tier in (("pull-request", written.pull_request), ("push", written.push)):
        for word in tier:
            if word in words:
                continue
            # A glob can remove tests on the CPU too, but selects only among those on GPUs.
            candidates = tests if word.startswith("!") else on_gpus
            if not any(fnmatchcase(test.id, word.removeprefix("!")) for test in candidates):
                advice = "Write all, pairwise, each, globs of test ids, or [] for no test."
                raise InputError(
                    f"{word!r} selects no test",
                    where=config.where(f"test-matrix.{key}"),
                    remedy=suggest(word, words, otherwise=advice),
                )
