"""What git says inside a job's checkout, and what becomes of a job's outputs."""

import pytest

from support.cli import git, write_files

ASK_GIT = """
    a:
      RUNNER
      outputs: {head: "${{ steps.s.outputs.head }}", status: "${{ steps.s.outputs.status }}"}
      steps:
      - {uses: actions/checkout@v4, with: {submodules: true, lfs: true}}
      - id: s
        run: |
          head=$(git rev-parse HEAD); status=$(git status --porcelain)
          printf 'head=%s\\nstatus<<END\\n%s\\nEND\\n' "$head" "$status" >> $GITHUB_OUTPUT
"""


@pytest.fixture
def varied(repo, tmp_path):
    """A clean repository with all that a plain copy would get wrong."""
    library = write_files(tmp_path / "library", {"file": "first"})
    for arguments in (["init"], ["add", "."], ["commit", "-m", "A library"]):
        git(library, *arguments)
    for name in ("present", "absent"):
        git(repo.root, "-c", "protocol.file.allow=always", "submodule", "add", str(library), name)
    git(repo.root, "config", "core.autocrlf", "true")
    git(repo.root, "config", "filter.lfs.clean", "sha256sum")
    write_files(repo.root, {".gitignore": "*.log\n", ".gitattributes": "*.bin filter=lfs\n", "large.bin": "contents"})
    write_files(repo.root, {"windows.txt": b"a\r\nb\r\n", "build.log": "ignored"})
    (repo.root / "inside").symlink_to("./README")
    (repo.root / "outside").symlink_to("../library")
    repo.workflow(ASK_GIT)
    repo.commit()
    git(repo.root, "submodule", "deinit", "absent")
    assert git(repo.root, "status", "--porcelain") == ""
    return repo


def head_of(folder):
    return git(folder, "rev-parse", "HEAD").strip()


def test_a_clean_tree_is_clean_in_the_job(varied):
    assert varied.run().jobs["a"]["outputs"] == {"head": head_of(varied.root)}


def test_a_tree_is_clean_without_its_submodules_and_large_files(varied):
    varied.workflow(ASK_GIT.replace("submodules: true, lfs: true", ""))
    varied.commit()
    assert varied.run().jobs["a"]["outputs"] == {"head": head_of(varied.root)}


def relink(root):
    (root / "inside").unlink()
    (root / "inside").symlink_to("windows.txt")


CHANGES = {
    "README": lambda root: (root / "README").write_text("edited"),
    "new.py": lambda root: (root / "new.py").touch(),
    "windows.txt": lambda root: (root / "windows.txt").unlink(),
    "large.bin": lambda root: (root / "large.bin").write_text("other contents"),
    "build.log": lambda root: git(root, "add", "--force", "build.log"),
    "present": lambda root: (root / "present/file").write_text("edited"),
    "inside": relink,
}


@pytest.mark.parametrize("name", CHANGES)
def test_an_uncommitted_change_shows_in_the_job(varied, name):
    CHANGES[name](varied.root)
    outputs = varied.run().jobs["a"]["outputs"]
    assert outputs["head"] == head_of(varied.root)
    assert {line[3:].rstrip("/") for line in outputs["status"].splitlines()} == {name}


def test_a_detached_worktree_has_its_own_head(repo, tmp_path):
    repo.workflow(ASK_GIT)
    repo.commit()
    git(repo.root, "worktree", "add", "--detach", tmp_path / "other")
    repo.root = tmp_path / "other"
    repo.write({"README": "second"})
    repo.commit()
    assert repo.run("--event", "push").jobs["a"]["outputs"] == {"head": head_of(repo.root)}


@pytest.mark.parametrize(
    ("secret", "outputs", "warnings"),
    [
        ("test", {"plain": "wheels"}, ["Skip output 'gated' since it may contain secret."]),
        ("other", {"gated": "wheels tests", "plain": "wheels"}, []),
    ],
)
def test_an_output_that_holds_a_secret_is_dropped_with_a_warning(repo, secret, outputs, warnings):
    repo.workflow("a: {runs-on: linux, outputs: {gated: wheels tests, plain: wheels}, steps: [run: echo]}")
    result = repo.run("--secret", f"KEY={secret}")
    assert result.jobs["a"]["outputs"] == outputs
    assert [each["message"] for each in result.json["annotations"] if each["level"] == "warning"] == warnings
