"""Python sources, accepted breaks and reports."""

import pytest

from support.cli import gpuwheel
from support.wheels import make_wheel

OLD = """
from dataclasses import dataclass
def gone(): ...
def shrunk(a, b): ...
def grown(a): ...
def swapped(a, b): ...
def defaulted(a=1): ...
def keyworded(a): ...
class Base:
    def inherited(self): ...
class Child(Base):
    @property
    def size(self): ...
class Plain: ...
class Failure(ValueError): ...
@dataclass
class Point:
    x: int
"""
NEW = """
from dataclasses import dataclass
def shrunk(a): ...
def grown(a, b): ...
def swapped(b, a): ...
def defaulted(a=2): ...
def keyworded(*, a): ...
class Base: ...
class Child(Base):
    def size(self): ...
class Plain:
    def __init__(self, needed): ...
class Failure(Exception): ...
@dataclass
class Point:
    x: int
    y: int
"""


def test_each_kind_of_break_is_found(findings):
    old = {"demo/__init__.py": OLD, "demo/sub/__init__.py": "", "demo/sub/deep.py": ""}
    breaks, unseen = findings(old, {"demo/__init__.py": NEW}, expect=1)
    assert breaks == {
        ("demo.gone", "removed"),
        ("demo.shrunk", "parameter-removed"),
        ("demo.grown", "parameter-added-required"),
        ("demo.swapped", "parameter-moved"),
        ("demo.defaulted", "parameter-changed-default"),
        ("demo.keyworded", "parameter-changed-kind"),
        ("demo.Base.inherited", "removed"),
        ("demo.Child.size", "kind-changed"),
        ("demo.Plain", "parameter-added-required"),
        ("demo.Failure", "base-removed"),
        ("demo.Point", "parameter-added-required"),
        ("demo.sub", "removed"),
    }
    assert not unseen


def test_a_refactoring_is_no_break(check):
    old = """
import os
from json import loads
__version__ = "1"
def moved(a, /, *args, **kwargs) -> int: ...
def solve(x): ...
def renamed(x): ...
def _private(): ...
class Error(Exception): ...
class Thing:
    def __repr__(self): ...
    def method(self, a): ...
"""
    new = {
        "demo/__init__.py": "from ._impl import *\nfrom .solve import solve\n__version__ = '2'\nrenamed = better",
        "demo/solve.py": "def solve(x, fast=False): ...",
        "demo/_impl.py": """
def moved(b, /, *rest, **options): ...
def better(x): ...
class Error(ValueError): ...
class _Base:
    def method(this, a): ...
class Thing(_Base): ...
""",
    }
    result = check({"demo/__init__.py": old, "demo/tests/test_a.py": "def test(): ...", "demo/_old.py": "a = 1"}, new)
    assert "success: no break against demo-1.0" in result.out


def test_names_are_those_that_users_import(findings):
    def package(imports, body):
        return {"space/demo/__init__.py": f"from ._impl import {imports}", "space/demo/_impl.py": body}

    old = package("a, b, c", "def a(x): ...\ndef b(): ...\ndef c(): ...\ndef inner(): ...")
    breaks, _ = findings(old, package("a, c", "def a(): ...\ndef b(): ..."), expect=1)
    assert breaks == {("space.demo.a", "parameter-removed"), ("space.demo.b", "removed"), ("space.demo.c", "removed")}


@pytest.mark.parametrize(
    "listing", ["a.__all__ + ['own']", "[name for name in dir() if name[0] != '_']", "[]\n__all__.append('own')"]
)
def test_a_computed_all_hides_nothing(findings, listing):
    def package(body):
        head = f"from . import _a as a\nfrom ._a import *\n__all__ = {listing}\n"
        return {"demo/__init__.py": head + body, "demo/_a.py": "__all__ = ['f']\ndef f(): ..."}

    assert findings(package("def own(): ..."), package(""), expect=1)[0] == {("demo.own", "removed")}


def test_what_cannot_be_read_is_named(findings):
    old = {"demo/__init__.py": "def lazy(): ...\ndef gone(): ...", "demo/a.py": "def f(): ...", "demo/bare.pyx": ""}
    new = {
        "demo/__init__.py": "def __getattr__(name):\n  if name == 'lazy': ...",
        "demo/a.py": "def (",
        "demo/bare.pyx": "",
    }
    breaks, unseen = findings(old, new, expect=1)
    assert breaks == {("demo.gone", "removed")}
    assert set(unseen) == {"demo.lazy", "demo.a", "demo.bare"}


def test_accepted_breaks_pass_and_unused_entries_are_named(check):
    old, new = {"demo.py": "def a(): ...\ndef b(): ..."}, {"demo.py": ""}
    assert "1 break against" in check(old, new, "--accept", "demo.a", expect=1).out
    result = check(old, new, "--accept", "demo.*", "--accept", "other.*")
    assert "2 accepted" in result.out
    assert "'other.*' matches nothing" in result.out


def test_github_gets_annotations_and_a_summary(check, tmp_path):
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": tmp_path / "summary"}
    result = check({"demo.py": "def a(): ..."}, {"demo.py": ""}, "--json", expect=1, env=env)
    assert result.json["conclusion"] == "failure"
    assert "::error title=API break in demo::demo.a: the function was removed" in result.err
    assert "| break | demo.a | the function was removed |" in (tmp_path / "summary").read_text()


@pytest.mark.parametrize(
    ("against", "complaint"),
    [("absent.whl", "no such file"), ("bad-1-py3-none-any.whl", "not a zip"), ("main", "not in a git checkout")],
)
def test_bad_baselines_are_refused(tmp_path, against, complaint):
    (tmp_path / "bad-1-py3-none-any.whl").write_text("text")
    wheel = make_wheel(tmp_path, {"demo.py": ""})
    assert complaint in gpuwheel("api-check", wheel, "--against", against, cwd=tmp_path, expect=2).err
