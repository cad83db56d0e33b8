"""Guesses what third-party actions need from their names and inputs, since a dry run does not fetch them."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Literal

_NEED_DOCKER = (
    "docker/setup-*",
    "docker/login-action",
    "docker/bake-action",
    "docker/build-push-action",
    "pypa/cibuildwheel",
    "pyo3/maturin-action",
    "uraimo/run-on-arch-action",
    "addnab/docker-run-action",
    "redhat-actions/*",
)
# These call the API with the token that they take by default, or use a service of Actions such as OIDC or its cache.
_NEED_GITHUB = (
    "actions/add-to-project",
    "actions/attest*",
    "actions/configure-pages",
    "actions/create-github-app-token",
    "actions/dependency-review-action",
    "actions/first-interaction",
    "actions/labeler",
    "actions/stale",
    "aws-actions/configure-aws-credentials",
    "azure/login",
    "dawidd6/action-download-artifact",
    "enricomi/publish-unit-test-result-action",
    "github/codeql-action/*",
    "google-github-actions/auth",
    "mikepenz/action-junit-report",
    "mozilla-actions/sccache-action",
    "ossf/scorecard-action",
    "peter-evans/*",
    "reviewdog/*",
    "stefanzweifel/git-auto-commit-action",
)
_GITHUB_SUBJECTS = re.compile(
    r"\b(?:comment|issues?|label(?:s|er)?|pr|pull-request|release|dispatch|cancel|stale|changelog|commit|push)\b"
)
# Such an action takes a token only to be allowed more downloads.
_INSTALLERS = re.compile(r"\b(?:setup|install(?:er)?|cache|ccache|checkout|changed-files|paths-filter)\b")
TOKEN = re.compile(r"github\.token|secrets\.github_token", re.IGNORECASE)
_API_CALL = re.compile(r"\bgithub\s*\.\s*(?:rest|graphql|paginate|request|issues|pulls|repos|actions)\b|getIDToken")


def required_service(uses: str, inputs: Mapping[str, str]) -> Literal["docker", "github"] | None:
    """Return the service that an action needs: a container engine, GitHub's API, or neither.

    `inputs` are its `with` and `env`, as they are written.
    """
    name = uses.partition("@")[0].lower()
    if inputs.get("CIBW_PLATFORM") == "pyodide":
        return None
    if any(fnmatchcase(name, pattern) for pattern in _NEED_DOCKER):
        return "docker"
    if _needs_github(name, inputs):
        return "github"
    return None


def _needs_github(name: str, inputs: Mapping[str, str]) -> bool:
    """Guess whether an action calls GitHub's API, from the known ones, the words in its name, and its inputs."""
    if name == "actions/github-script":
        script = inputs.get("script", "")
        return bool(_API_CALL.search(script)) or "require(" in script
    if any(fnmatchcase(name, pattern) for pattern in _NEED_GITHUB):
        return True

    name_without_owner = name.partition("/")[2].replace("_", "-")
    if _INSTALLERS.search(name_without_owner):
        return False
    if _GITHUB_SUBJECTS.search(name_without_owner):
        return True
    return any(TOKEN.search(value) for value in inputs.values())


def may_use_sudo(uses: str) -> bool:
    """Say whether a fetched action may need root. GitHub's own keep to the job's folders."""
    return not uses.lower().startswith("actions/")
