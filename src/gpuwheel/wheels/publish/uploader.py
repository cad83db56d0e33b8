"""Runs `uv publish`, and keeps credentials out of what it prints."""

import base64
import os
import re
import sys
from pathlib import Path

from gpuwheel.core import process, progress
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.toolkits.uv import uv_program

_TRUSTED_PUBLISHING = ("GITHUB_ACTIONS", "ACTIONS_ID_TOKEN_*", "GITLAB_CI", "*_ID_TOKEN")
_DESTINATIONS = ("UV_PUBLISH_URL", "UV_PUBLISH_CHECK_URL", "UV_PUBLISH_INDEX")
_MIRRORS = ("UV_INDEX", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_CONFIG_FILE")
_MASK = "::add-mask::"


def upload(file: Path, url: str | None) -> None:
    """Send one file, by default to PyPI. Each call gets its own trusted token, as those last only minutes."""
    command = [uv_program(), "publish", "--no-config", "--no-progress", "--color", "never"]
    command += ["--publish-url", url] if url else []
    command += ["--trusted-publishing", "automatic" if uses_trusted_publishing() else "never"]
    env, failure = _environment(), None
    try:
        with progress.reporting_to(progress.Reporter()):
            # The folder's name could be taken for a glob.
            output = process.run([*command, "--", file.name], env=env, cwd=file.parent)
    except process.CommandError as error:
        output, failure = error.output, error
    output = _without_secrets(output)
    for line in output.splitlines():
        progress.output(line)
    if failure:
        remedy = "Remove the cause and run the same command again: it sends only what the index lacks."
        if not _credentials():
            remedy += " No UV_PUBLISH_TOKEN is set, and trusted publishing needs the permission id-token: write."
        raise GpuwheelError("the upload failed", where=file.name, detail=process.last_lines(output), remedy=remedy)


def uses_trusted_publishing() -> bool:
    """Where the job has no identity, uv's try at it would only add a wait and a second error."""
    has_identity = any(os.environ.get(name) for name in ("ACTIONS_ID_TOKEN_REQUEST_URL", "GITLAB_CI"))
    return has_identity and not _credentials()


def default_index() -> str:
    """Ask uv, offline, where installers read the index that it uploads to by default."""
    command = [uv_program(), "pip", "compile", "-", "--emit-index-url", "--no-header", "--no-config", "--offline"]
    env = {name: value for name, value in process.clean_environment().items() if not name.startswith("UV_")}
    answer = process.capture([*command, "--no-cache", "--python", sys.executable], env=env)
    if match := re.search(r"^--index-url (\S+)", answer, re.MULTILINE):
        return match[1]
    raise GpuwheelError("uv does not name its default index", remedy="Set release.check-url.")


def authorization() -> dict[str, str]:
    """Return the header with which a private index can be read."""
    credentials = _credentials()
    if not credentials:
        return {}
    return {"Authorization": "Basic " + base64.b64encode(os.fsencode(":".join(credentials))).decode()}


def _credentials() -> tuple[str, str] | None:
    if token := os.environ.get("UV_PUBLISH_TOKEN", "").strip():
        return "__token__", token
    user, password = os.environ.get("UV_PUBLISH_USERNAME", ""), os.environ.get("UV_PUBLISH_PASSWORD", "")
    return (user, password) if user or password else None


def _environment() -> dict[str, str]:
    """An empty variable is an optional secret that is not set. Only the command line says where a file goes."""
    inherited = process.clean_environment(
        [*process.PUBLISHING_CREDENTIALS, *_TRUSTED_PUBLISHING, "DBUS_SESSION_BUS_ADDRESS"]
    )
    env = {name: value for name, value in inherited.items() if value.strip() and name not in _DESTINATIONS + _MIRRORS}
    if "UV_PUBLISH_TOKEN" in env:
        env["UV_PUBLISH_TOKEN"] = env["UV_PUBLISH_TOKEN"].strip()
        env.pop("UV_PUBLISH_USERNAME", None)
        env.pop("UV_PUBLISH_PASSWORD", None)
    return env


def _without_secrets(output: str) -> str:
    """uv tells GitHub's runner to mask a trusted token by printing it, and the runner never sees that line here."""
    secrets = [
        *re.findall(f"{_MASK}(.+)", output),
        *process.variables_matching(["UV_PUBLISH_TOKEN", "UV_PUBLISH_PASSWORD", "ACTIONS_ID_*_TOKEN"]).values(),
        *(header.removeprefix("Basic ") for header in authorization().values()),
    ]
    output = "\n".join(line for line in output.splitlines() if _MASK not in line)
    for secret in sorted(filter(None, map(str.strip, secrets)), key=len, reverse=True):
        output = output.replace(secret, "***")
    return output
