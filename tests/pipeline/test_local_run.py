"""What the pipeline asks of the workflow runner."""

import pytest

from support.projects import TABLE, make_project

PURE = TABLE + 'kernels = false\nwheel.abi = "pure"\nworkflow.sdist = false\ntest.command = "true"\n'


def add_project(repo, table=""):
    make_project(repo.root, PURE + table, "pure", {"demo/__init__.py": ""})
    repo.commit()


@pytest.mark.parametrize(
    ("selection", "words"),
    [
        ("id=test", "no cell has id=test"),
        ("gpu=t4", "Its values are h100"),
    ],
)
def test_a_matrix_that_matches_nothing_is_refused_before_anything_runs(repo, selection, words):
    add_project(repo, 'release.static-index = "site"')
    assert words in repo.gpuwheel("run", "--matrix", selection, expect=2).err
    assert repo.gpuwheel("runs", "list", "--json").json["runs"] == []


def test_a_matrix_that_matches_a_cell_is_accepted(repo):
    add_project(repo, 'release.static-index = "site"')
    jobs = repo.gpuwheel("run", "--matrix", "gpu=h100", "--dry-run", "--json").json["jobs"]
    assert [job["matrix"]["gpu"] for job in jobs if job["id"] == "gpu-tests"] == ["h100"]
