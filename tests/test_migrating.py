"""What docs/migrating.md tells a maintainer is true."""

import json
import re
import shlex
from functools import reduce

from support.cli import REPOSITORY, gpuwheel, write_files
from support.projects import TABLE, pyproject
from support.wheels import make_wheel

PAGE = (REPOSITORY / "docs/migrating.md").read_text()
PURE = f'{TABLE}kernels = false\nwheel.abi = "pure"\n'


def test_each_counterpart_is_a_key_of_the_table():
    schema = json.loads((REPOSITORY / "docs/gpuwheel.schema.json").read_text())
    counterparts = re.findall(r"^\| `[^|]+\|([^|]+)\|", PAGE, re.MULTILINE)
    keys = re.findall("`(.+?)`", "".join(counterparts))
    assert len(keys) > 15
    for key in keys:
        assert reduce(lambda table, name: table["properties"][name], key.split("."), schema)


def test_both_tables_stand_together_and_skip_takes_builds_and_tests(tmp_path):
    old, new = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
    table = new + 'skip = ["*-py3.12-*", "test-*-t4"]\n'
    plan = gpuwheel("plan", "--json", cwd=write_files(tmp_path, {"pyproject.toml": old + table}), CIBW_SKIP="*").json
    assert [cell["python"] for cell in plan["builds"]] == ["3.13"]
    assert {test["gpu"] for test in plan["tests"]} == {None, "h100"}


def test_the_old_workflow_runs_beside_the_table_and_the_wheels_are_compared(repo):
    table = f"""{PURE}
        build.env.WORD = "$HOME"
        build.before = 'echo "WORD = \\"$WORD\\"" > demo/made.py'
        test.command = '''test -z "$WORD" && python -c "from demo.made import WORD; assert WORD == chr(36) + 'HOME'"'''
    """
    write_files(repo.root, {"pyproject.toml": pyproject(table, "pure"), "demo/__init__.py": ""})
    make_wheel(repo.root / "made", {"demo/__init__.py": "def forgotten(): ..."}, tag="py3-none-any")
    steps = "[uses: actions/checkout@v7, {uses: actions/upload-artifact@v7, with: {name: wheels, path: made}}]"
    repo.workflow(f"build: {{runs-on: ubuntu-latest, steps: {steps}}}", name="wheels")

    (script,) = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
    said = {}
    for line in script.splitlines():
        words = [next(repo.root.glob(word)) if "*" in word else word for word in shlex.split(line)[1:]]
        said[words[0]] = repo.gpuwheel(*words, expect=1 if words[0] == "api-check" else 0).out
    assert re.search(r"test-\S+-cpu +passed", said["build"])
    assert "demo.forgotten" in said["api-check"]
