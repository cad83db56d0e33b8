"""What the inputs of actions/checkout leave in the workspace."""

import pytest

from support.action_cases import Results, before, output, show, uses
from support.cli import git, write_files
from support.repository import Repository

BRANCH = show("$(git rev-parse --abbrev-ref HEAD)")
FILES = show("$(find . -name .git -prune -o -type f -not -path './.*' -print | LC_ALL=C sort)")
HISTORY = show("$(git rev-list --count HEAD) $(git tag)")
STATUS = show("/ $(git status --porcelain | grep -v .github)")
LITTER = {"run": "touch src/built; echo edited > README"}


def checkout(inputs=None, version="v4"):
    return uses(f"actions/checkout@{version}", inputs)


CASES = {
    "branch": ([checkout(), BRANCH], "main"),
    "other-branch": ([checkout({"ref": "old"}), BRANCH], "old"),
    "commit": ([checkout({"ref": "${{ github.sha }}"}), BRANCH], "HEAD"),
    "commit-has-no-ref": ([checkout({"ref": "${{ github.sha }}"}), output("ref")], "<>"),
    "old-commit": ([checkout({"ref": "${{ vars.FIRST }}"}), show("$(cat README)")], "first"),
    "old-release": ([checkout(version="v3"), output("commit")], "<>"),
    "old-objects": ([checkout(), show("$(git cat-file -t ${{ vars.FIRST }} || echo none)")], "none"),
    "fetched-objects": (
        [checkout(), show("$(git fetch -q origin ${{ vars.FIRST }}; git cat-file -t FETCH_HEAD)")],
        "commit",
    ),
    "depth-in-words": ([checkout({"fetch-depth": "all"}), HISTORY], "2 v1"),
    "all-tags": ([checkout({"fetch-tags": True}, "v6"), HISTORY], "1 v1"),
    "cone": ([checkout({"sparse-checkout": "src"}), FILES], "./README ./large.bin ./src/a.py"),
    "cone-is-clean": (
        [checkout({"sparse-checkout": "src"}), STATUS],
        "/",
    ),
    "no-cone": ([checkout({"sparse-checkout": "*.py", "sparse-checkout-cone-mode": False}), FILES], "./src/a.py"),
    "pointer": ([checkout(), show("$(cat large.bin)")], "pointer"),
    "lfs": ([checkout({"lfs": True}), show("$(cat large.bin)")], "contents"),
    "no-submodules": ([checkout(), show("/ $(ls -A library)")], "/"),
    "submodules": ([checkout({"submodules": True}), show("$(find library -name file)")], "library/file"),
    "recursive": ([checkout({"submodules": "recursive"}), show("$(ls library/inner)")], "file"),
    "by-hand": ([checkout(), {"run": "git submodule update --init --recursive"}, show("$(ls library/inner)")], "file"),
    "not-clean": (
        [before("actions/checkout@v4"), LITTER, checkout({"clean": False}), show("$(ls src; cat README)")],
        "a.py built second",
    ),
    "not-clean-switch": (
        [before("actions/checkout@v4"), LITTER, checkout({"clean": False, "ref": "old"}), show("$(ls src)")],
        "built",
    ),
    "not-a-checkout": ([{"run": "touch early"}, checkout({"clean": False}), show("/ $(ls early)")], "/"),
    "elsewhere-tag": ([checkout({"repository": "acme/tool", "ref": "v1"}), HISTORY], "1 v1"),
    "elsewhere-branch": ([checkout({"repository": "acme/tool", "ref": "main"}), BRANCH], "main"),
    "elsewhere-history": ([checkout({"repository": "acme/tool", "fetch-depth": 0}), HISTORY], "2 v1"),
}


def new_repository(folder, submodule=None):
    write_files(folder, {"file": ""})
    git(folder, "init")
    if submodule:
        git(folder, "-c", "protocol.file.allow=always", "submodule", "add", str(submodule))
    git(folder, "add", ".")
    git(folder, "commit", "-m", "A library")
    return folder


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root = tmp_path_factory.mktemp("checkout")
    repo = Repository(root)
    first = git(repo.root, "rev-parse", "HEAD").strip()
    git(repo.root, "tag", "--annotate", "--message", "The first", "v1")
    git(repo.root, "branch", "old")
    library = new_repository(root / "library", new_repository(root / "inner"))
    git(repo.root, "-c", "protocol.file.allow=always", "submodule", "add", str(library))
    git(repo.root, "-c", "protocol.file.allow=always", "submodule", "update", "--init", "--recursive")
    git(repo.root, "config", "filter.lfs.clean", "sed s/contents/pointer/")
    repo.write({"README": "second", "src/a.py": "", "docs/a.md": ""})
    repo.write({".gitattributes": "*.bin filter=lfs\n", "large.bin": "contents"})
    repo.commit()
    git(root, "clone", "--bare", repo.root, "server/acme/tool")
    repo.write({"docs/a.md": "edited", "docs/new.md": ""})
    return Results(repo, {name: steps for name, (steps, _shown) in CASES.items()}, "--var", f"FIRST={first}")


@pytest.mark.parametrize("name", CASES)
def test_a_checkout_is_as_on_github(results, name):
    assert results.shown(name) == CASES[name][1]


@pytest.fixture(scope="module")
def pull_request(tmp_path_factory):
    cases = {
        "merge": [checkout(), BRANCH],
        "head": [checkout({"ref": "${{ github.head_ref }}"}), BRANCH],
        "pull-head": [checkout({"ref": "refs/pull/1/head"}), BRANCH],
        "ref-name": [checkout({"ref": "${{ github.ref_name }}"})],
    }
    repo = Repository(tmp_path_factory.mktemp("pull"))
    return Results(repo, cases, "--ref", "topic", head="on: pull_request", expect=1)


@pytest.mark.parametrize(("name", "branch"), [("merge", "HEAD"), ("head", "topic"), ("pull-head", "HEAD")])
def test_a_pull_request_is_on_a_branch_only_if_that_is_named(pull_request, name, branch):
    assert pull_request.shown(name) == branch


def test_the_ref_name_of_a_pull_request_is_no_branch(pull_request):
    assert "no branch or tag '1/merge'" in pull_request.messages("ref-name", "error")
