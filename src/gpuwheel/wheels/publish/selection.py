"""Narrows a plan to the packages and the tier of tests that one run or one release is about."""

from collections.abc import Collection
from dataclasses import replace
from typing import Literal

from gpuwheel.wheels.config.packages import Package
from gpuwheel.wheels.plan.cells import Plan

Tier = Literal["pull-request", "push", "all"]


def in_tier(plan: Plan, tier: Tier) -> Plan:
    """Keep every build, and the tests of one tier."""
    if tier == "pull-request":
        return replace(plan, tests=tuple(test for test in plan.tests if test.on_pull_requests))
    if tier == "push":
        return replace(plan, tests=tuple(test for test in plan.tests if test.on_pushes))
    return plan


def for_packages(plan: Plan, packages: Collection[Package]) -> Plan:
    """Keep the wheels and tests of some packages. The wheels that these need are kept without their tests."""
    tests = tuple(test for test in plan.tests if test.build.package in packages)
    cells = [cell for cell in plan.wheels if cell.package in packages]
    for test in tests:
        cells += plan.companions(test.build, test.environment)
    return replace(plan.keeping(cells), tests=tests)
