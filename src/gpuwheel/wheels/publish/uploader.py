"""Runs `uv publish`, and keeps credentials out of what it prints."""

import base64
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from gpuwheel.core import process, progress
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.toolkits.uv import uv_program

_TRUSTED_PUBLISHING = ("GITHUB_ACTIONS", "ACTIONS_ID_TOKEN_*", "GITLAB_CI", "*_ID_TOKEN")
_DESTINATIONS = ("UV_PUBLISH_URL", "UV_PUBLISH_CHECK_URL", "UV_PUBLISH_INDEX")
_MIRRORS = ("UV_INDEX", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_CONFIG_FILE")
_MASK = "::add-mask::"
LOGIN = "UV_PUBLISH"
TRIAL_LOGIN = "TRIAL_PUBLISH"
"""A login is named by how its variables start. They end in `_TOKEN`, `_USERNAME` and `_PASSWORD`."""


def upload(file: Path, url: str | None, login: str = LOGIN) -> None:
    """Send one file, by default to PyPI. Each call gets its own trusted token, as those last only minutes."""
    command = [uv_program(), "publish", "--no-config", "--no-progress", "--color", "never"]
    if url:
        command += ["--publish-url", url]
    command += ["--trusted-publishing", "automatic" if uses_trusted_publishing(login) else "never"]

    env = _environment(login)
    failure = None
    try:
        with progress.reporting_to(progress.Reporter()):
            # The folder's name could be taken for a glob.
            output = process.run([*command, "--", file.name], env=env, cwd=file.parent)
    except process.CommandError as error:
        output, failure = error.output, error

    output = _without_secrets(output, login)
    for line in output.splitlines():
        progress.output(line)
    if failure:
        remedy = "Remove the cause and run the same command again: it sends only what the index lacks."
        if not _credentials(login):
            remedy += f" No {login}_TOKEN is set, and trusted publishing needs the permission id-token: write."
        raise GpuwheelError("the upload failed", where=file.name, detail=process.last_lines(output), remedy=remedy)


def uses_trusted_publishing(login: str = LOGIN) -> bool:
    """Say whether uv should use trusted publishing: the CI job has an identity, and no login is set.

    Where the job has no identity, uv's attempt would only add a wait and a second error.
    """
    has_identity = bool(os.environ.get("ACTIONS_ID_TOKEN_REQUEST_URL") or os.environ.get("GITLAB_CI"))
    return has_identity and not _credentials(login)


def default_index() -> str:
    """Return the URL at which installers read the index that uv uploads to by default. uv answers offline."""
    command = [uv_program(), "pip", "compile", "-", "--emit-index-url", "--no-header", "--no-config", "--offline"]
    env = {}
    for name, value in process.clean_environment().items():
        if not name.startswith("UV_"):
            env[name] = value
    answer = process.capture([*command, "--no-cache", "--python", sys.executable], env=env)
    if match := re.search(r"^--index-url (\S+)", answer, re.MULTILINE):
        return match[1]
    raise GpuwheelError("uv does not name its default index", remedy="Set release.check-url.")


def authorization(login: str = LOGIN) -> dict[str, str]:
    """Return the header with which a private index can be read."""
    credentials = _credentials(login)
    if not credentials:
        return {}
    return {"Authorization": "Basic " + base64.b64encode(os.fsencode(":".join(credentials))).decode()}


def _login_variables(login: str) -> Mapping[str, str]:
    """Return a login under the names that uv reads. An empty variable is an optional secret that is not set."""
    if token := os.environ.get(f"{login}_TOKEN", "").strip():
        return {"UV_PUBLISH_TOKEN": token}
    variables = {}
    for name in ("USERNAME", "PASSWORD"):
        value = os.environ.get(f"{login}_{name}", "")
        if value.strip():
            variables[f"UV_PUBLISH_{name}"] = value
    return variables


def _credentials(login: str) -> tuple[str, str] | None:
    """Return the user name and the password of a login, or None if its variables are not set."""
    variables = _login_variables(login)
    if not variables:
        return None
    if token := variables.get("UV_PUBLISH_TOKEN"):
        return "__token__", token
    return variables.get("UV_PUBLISH_USERNAME", ""), variables.get("UV_PUBLISH_PASSWORD", "")


def _environment(login: str) -> dict[str, str]:
    """Return the environment for `uv publish`, without any variable that could redirect the upload."""
    inherited = process.clean_environment([*_TRUSTED_PUBLISHING, "DBUS_SESSION_BUS_ADDRESS"])
    env = {}
    for name, value in inherited.items():
        if value.strip() and name not in _DESTINATIONS + _MIRRORS:
            env[name] = value
    return {**env, **_login_variables(login)}


def _without_secrets(output: str, login: str = LOGIN) -> str:
    """Return uv's output with tokens and passwords masked.

    uv tells GitHub's runner to mask a trusted token by printing it, and the runner never sees that line here.
    """
    secrets = [
        *re.findall(f"{_MASK}(.+)", output),
        *process.variables_matching([f"{login}_TOKEN", f"{login}_PASSWORD", "ACTIONS_ID_*_TOKEN"]).values(),
        *(header.removeprefix("Basic ") for header in authorization(login).values()),
    ]
    output = "\n".join(line for line in output.splitlines() if _MASK not in line)
    # The longest go first, since one secret may contain another.
    for secret in sorted(map(str.strip, secrets), key=len, reverse=True):
        if secret:
            output = output.replace(secret, "***")
    return output
