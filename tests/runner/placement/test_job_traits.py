import pytest

from gpuwheel.runner.context import JobSpec
from gpuwheel.runner.language.model import parse_workflow
from gpuwheel.runner.placement.ray.job_traits import may_publish, with_own_secrets
from gpuwheel.runner.request import RunRequest


def spec(step, more=""):
    text = "on: push\nenv: {X: '${{ secrets.SHARED }}'}\n"
    text += f"jobs:\n  a:\n    runs-on: linux\n    {more}\n    steps:\n      - {step}"
    workflow = parse_workflow(text.encode(), "ci.yml")
    secrets = dict.fromkeys(["GITHUB_TOKEN", "SHARED", "ONE", "TWO"], "value")
    return JobSpec(None, workflow.jobs["a"], workflow, {"secrets": secrets}, None, None)


@pytest.mark.parametrize(
    ("script", "names"),
    [
        ("echo secrets.ONE ${{ github.ref }}", []),
        ("echo ${{ secrets.one }}", ["ONE"]),
        ("echo ${{ Secrets['TWO'] }}", ["TWO"]),
        ("echo ${{ secrets[github.job] }}", ["ONE", "TWO"]),
    ],
)
def test_a_node_is_told_only_the_secrets_that_the_job_names(script, names):
    assert list(with_own_secrets(spec(f"run: {script}")).scope["secrets"]) == ["GITHUB_TOKEN", "SHARED", *names]


@pytest.mark.parametrize(
    ("step", "more", "expected"),
    [
        ("run: make", "", False),
        ("run: make", "environment: release", True),
        ("run: twine upload dist/*", "", True),
        ("uses: softprops/action-gh-release@v2", "", True),
    ],
)
def test_what_may_publish(step, more, expected):
    assert may_publish(spec(step, more), RunRequest("", "", allow_publish=True)) == expected
