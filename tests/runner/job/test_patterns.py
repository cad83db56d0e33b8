"""The patterns by which built-in actions choose files and artifacts."""

import json

import pytest

from gpuwheel.core.errors import InputError
from gpuwheel.runner.actions.artifacts import _matches

NAMES = ["sdist", "wheel-linux", "wheel-macos", "wheel-3", "Wheel-win"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("", NAMES),
        ("{wheel-*,sdist}", ["sdist", "wheel-linux", "wheel-macos", "wheel-3"]),
        ("wheel-{1..3}", ["wheel-3"]),
        ("wheel-@(linux|macos)", ["wheel-linux", "wheel-macos"]),
        ("wheel-!(linux)", ["wheel-macos", "wheel-3"]),
        ("wheel-+([0-9])", ["wheel-3"]),
        ("!{wheel-*,sdist}", ["Wheel-win"]),
    ],
)
def test_artifact_names_are_matched_as_by_minimatch(pattern, expected):
    assert [name for name in NAMES if _matches(name, pattern)] == expected


def test_braces_that_make_too_many_names_are_refused():
    with pytest.raises(InputError, match="limit of 10000"):
        _matches("a", "{1..99999999}")


def test_files_are_matched_as_by_actions_glob(repo):
    patterns = {
        "negated-class": "out/[^a].txt",
        "escaped": r"out/\[x\].txt",
        "plain-braces": "out/*{a,b}.txt",
        "any-depth": "out/**/c.*",
        "left-out": "out/**\n!out/*.txt",
    }
    steps = [{"run": "mkdir -p out/sub; cd out; touch a.txt b.txt '[x].txt' '{a,b}.txt' sub/c.txt; ln -s sub link"}]
    for name, path in patterns.items():
        steps.append({"uses": "actions/upload-artifact@v4", "with": {"name": name, "path": path}})
    repo.workflow("a: " + json.dumps({"runs-on": "linux", "steps": steps}))
    files = {each["name"]: [file["path"] for file in each["files"]] for each in repo.run().json["artifacts"]}
    assert files == {
        "negated-class": ["b.txt"],
        "escaped": ["[x].txt"],
        "plain-braces": ["{a,b}.txt"],
        "any-depth": ["link/c.txt", "sub/c.txt"],
        "left-out": ["link/c.txt", "sub/c.txt"],
    }
