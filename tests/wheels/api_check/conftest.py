import pytest

from support.cli import gpuwheel
from support.wheels import make_wheel


@pytest.fixture
def check(tmp_path):
    """Compare two wheels that hold these files."""

    def run(old, new, *arguments, expect=0, env=None, **wheel):
        before = make_wheel(tmp_path / "old", old, version="1.0", **wheel)
        after = make_wheel(tmp_path / "new", new, version="2.0", **wheel)
        return gpuwheel("api-check", after, "--against", before, *arguments, cwd=tmp_path, expect=expect, **env or {})

    return run


@pytest.fixture
def findings(check):
    """As `check`, giving the breaks as (name, kind) and what was not seen as {name: reason}."""

    def run(old, new, **options):
        (package,) = check(old, new, "--json", **options).json["packages"]
        breaks = {(each["name"], each["kind"]) for each in package["breaks"]}
        return breaks, {each["name"]: each["reason"] for each in package["unseen"]}

    return run
