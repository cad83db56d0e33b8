"""What is accepted, what is refused and where, matrices, and triggers."""

import pickle
import textwrap

import pytest

from gpuwheel.core.errors import InputError
from gpuwheel.runner.language.inputs import resolve_inputs
from gpuwheel.runner.language.matrix import expand_matrix
from gpuwheel.runner.language.model import load_workflow, parse_workflow
from gpuwheel.runner.language.triggers import why_not_triggered

JOB = "on: push\njobs:\n  a:\n    runs-on: x\n"
STEPS = JOB + "    steps:\n"


@pytest.fixture
def load(tmp_path):
    def read(text):
        (tmp_path / "w.yml").write_text(textwrap.dedent(text), encoding="utf-8")
        return load_workflow(tmp_path / "w.yml", "w.yml")

    return read


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        (STEPS + "    - runs: x", "6:7", "Did you mean 'run'?"),
        (STEPS + "    - run: x\n      run: y", "7:7", "twice"),
        (STEPS + "    - name: x", "6:7", "either `run` or `uses`"),
        (STEPS + "    - background: false", "6:7", "either `run` or `uses`"),
        (STEPS + "    - uses: actions/checkout", "6:7", "OWNER/REPOSITORY@REF"),
        (STEPS + "    - run: ${{ nope.a }}", "6:12", "'nope' is not available"),
        (STEPS + "    - run: ${{ success() }}", "6:12", "'success' is not available"),
        (STEPS + "    - run: ${{ github.sha", "6:12", "not closed"),
        (STEPS + "    - run: x\n      if: secrets.A", "7:11", "'secrets' is not available"),
        (STEPS + "    - run: x\n      shell: ${{ matrix.a }}", "7:14", "not allowed here"),
        (STEPS + "    - run: x\n      shell: fish", "7:7", "unknown shell"),
        (STEPS + "    - {run: x, id: s}\n    - {run: x, id: S}", "7:16", "two steps"),
        (STEPS + "    - run: x\n    if: matrix.a", "7:9", "'matrix' is not available"),
        (STEPS + "    - run: x\n    needs: b", "7:5", "unknown job 'b'"),
        (STEPS + "    - run: x\n    needs: a", "7:5", "need each other"),
        (STEPS + "    - run: x\n    timeout-minutes: soon", "7:22", "number"),
        (STEPS + "    - run: x\n    timeout-minutes: '5'", "7:22", "Leave out the quotes"),
        (STEPS + "    - run: x\n    <<: {name: b}", "7:5", "merge keys"),
        (JOB + "    uses: ./a.yml", "4:5", "cannot have 'runs-on'"),
        (JOB, "4:5", "no 'steps'"),
        (STEPS.replace("push", "pusch") + "    - run: x", "1:5", "Did you mean 'push'?"),
        (STEPS.replace("push", "{push: {tags: a, tags-ignore: b}}") + "    - run: x", "1:12", "exclude each other"),
        (STEPS.replace("push", "[]") + "    - run: x", "1:1", "no event"),
        (STEPS.replace("push", "{workflow_call: {input: {}}}") + "    - run: x", "1:22", "Did you mean 'inputs'?"),
        ("on: [push\njobs: {}", "2:5", "not valid YAML"),
        ("on: push\njobs: {a: {strategy: {matrix: {a: &x [*x]}}}}", "2:35", "without end"),
    ],
)
def test_what_github_rejects_is_rejected_with_its_place(load, text, place, words):
    with pytest.raises(InputError) as caught:
        load(text)
    assert caught.value.where == f"w.yml:{place}"
    assert words in str(caught.value)


def test_yaml_that_would_exhaust_the_reader(load):
    aliases = "".join(f"k{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}], " for n in range(1, 12))
    with pytest.raises(InputError, match="aliases"):
        load("on: push\njobs: {a: {strategy: {matrix: {k0: &a0 [x], " + aliases + "}}}}")
    with pytest.raises(InputError, match="nest"):
        load("on: " + "[" * 100_000)


def test_anchors_yaml_1_2_a_bom_and_crlf(load):
    text = "\ufeff" + STEPS + "    - &s {run: x, env: {A: yes, B: 3.10, C: '3.10', D: ~, E: 010}}\n    - *s\n"
    first, second = load(text.replace("\n", "\r\n")).jobs["a"].steps
    assert first.env == second.env == {"A": "yes", "B": "3.1", "C": "3.10", "D": "", "E": "10"}


@pytest.mark.parametrize(
    ("matrix", "cells"),
    [
        ({"a": [1, 2], "include": [{"a": 1, "b": "x"}]}, [{"a": 1, "b": "x"}, {"a": 2}]),
        ({"os": [1, 2], "exclude": [{"OS": 2}], "include": [{"Os": 1, "b": "x"}]}, [{"os": 1, "b": "x"}]),
        ({"include": [{"a": 1}, {"b": 2, "c": 3}]}, [{"a": 1}, {"b": 2, "c": 3}]),
        ({"a": [1, 2], "exclude": [{"a": 1}], "include": [{"a": 1, "b": 0}]}, [{"a": 2}, {"a": 1, "b": 0}]),
        ({"a": [{"x": 1, "y": 1}, {"x": 2}], "exclude": [{"a": {"x": 1}}]}, [{"a": {"x": 2}}]),
        (
            {"a": [1, 2], "include": [{"c": "all"}, {"a": 2, "c": "own"}, {"a": 3}, {"a": 3, "d": 4}]},
            [{"a": 1, "c": "all"}, {"a": 2, "c": "own"}, {"a": 3}, {"a": 3, "d": 4}],
        ),
    ],
)
def test_product_then_exclude_then_include(matrix, cells):
    assert [cell.values for cell in expand_matrix(matrix)] == cells


@pytest.mark.parametrize("matrix", ["text", {}, {"a": []}, {"a": list(range(257))}, {"a": [1], "exclude": [{"b": 1}]}])
def test_impossible_matrices(matrix):
    with pytest.raises(InputError):
        expand_matrix(matrix)


@pytest.mark.parametrize(
    ("filters", "ref", "changed", "starts"),
    [
        ("{paths: ['docs/**']}", "heads/main", ["src/a.py"], False),
        ("{paths: ['docs/**']}", "heads/main", ["src/a.py", "docs/a/b.md"], True),
        ("{paths: ['docs/**']}", "tags/v1", ["src/a.py"], True),
        ("{paths: ['**/*.py', '!test/**']}", "heads/main", ["test/a.py"], False),
        ("{paths: ['**/*.py', '!test/**']}", "heads/main", ["a.py"], True),
        ("{paths-ignore: '*.md'}", "heads/main", ["README.md"], False),
        ("{paths-ignore: '*.md'}", "heads/main", ["docs/a.md"], True),
        ("{branches: ['pull-request/[0-9]+']}", "heads/pull-request/12", None, True),
        ("{branches: ['*']}", "heads/a/b", None, False),
        ("{branches: [main]}", "tags/main", None, False),
        ("{tags: ['v*']}", "heads/main", None, False),
        ("{branches-ignore: [wip]}", "heads/main", None, True),
    ],
)
def test_push_filters(load, filters, ref, changed, starts):
    workflow = load(STEPS.replace("push", f"{{push: {filters}}}") + "    - run: x")
    assert (why_not_triggered(workflow, "push", f"refs/{ref}", None, changed) == "") is starts


def test_what_github_ignores_gets_a_remark(load):
    on = "{create: {tags: [v*]}, push: {branch: main}}"
    workflow = load(STEPS.replace("push", on) + "    - {run: x, timeout-minutes: 1.50, env: {A: 3.10, B: 12.8}}")
    assert workflow.events == {"create": {}, "push": {}}
    assert workflow.remarks == [
        "w.yml:1:15: 'tags' has no effect here, nor on GitHub.",
        "w.yml:1:35: 'branch' has no effect here, nor on GitHub. Did you mean 'branches'?",
        'w.yml:6:48: a bare 3.10 is the number 3.1, here as on GitHub. Write "3.10" to keep it as it is.',
    ]


def test_a_job_keeps_its_settings_and_places_when_it_is_sent_to_a_node(load):
    settings = "\n    container: {image: y, env: {A: '${{ secrets.A }}'}}\n    strategy: {matrix: {a: [1]}}"
    workflow = load(STEPS + "    - run: x" + settings)
    job = pickle.loads(pickle.dumps(workflow)).jobs["a"]
    assert job == workflow.jobs["a"]
    assert job.steps[0].where == "w.yml:6:7"
    assert job.places["container"] == "w.yml:7:5"


def test_encodings():
    text = STEPS + "    - run: !!str 3.10\n      name: café"
    [step] = parse_workflow(text.encode("utf-16"), "w.yml").jobs["a"].steps
    assert step.run == "3.10"
    assert step.name == "café"
    with pytest.raises(InputError, match="not UTF-8"):
        parse_workflow(text.encode("cp1252"), "w.yml")


def test_a_default_spares_the_user_an_input_but_not_a_calling_job():
    declared = {"a": {"required": True, "default": "x"}, "b": {"required": True}, "c": {"required": True}}
    with pytest.raises(InputError, match="Add --input b=VALUE --input c=VALUE"):
        resolve_inputs(declared, {}, {}, from_text=True)
    with pytest.raises(InputError, match="has no value: a\n"):
        resolve_inputs(declared, {"b": 1, "c": 2}, {}, from_text=False)
