"""Defines the steps and expressions that are the same in every generated workflow."""

from typing import Any

from gpuwheel.pipeline.installing import PINS, PYTHON, pinned_version
from gpuwheel.pipeline.yaml_text import AnchoredMapping, ShellScript, pinned
from gpuwheel.wheels.config.siblings import FromBranch

YamlMapping = dict[str, Any]

IS_OWN_CODE = (
    "(github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository)"
)
"""The condition that a run is not for a pull request from a fork."""
GITHUB_TOKEN = {"GITHUB_TOKEN": "${{ github.token }}"}
DIST = '"$RUNNER_TEMP/dist"'
"""The folder into which a job downloads artifacts, quoted for the shell."""
OUT = '"$RUNNER_TEMP/out"'
"""The folder that a job uploads as its artifact, quoted for the shell."""

# `uv tool install` would ignore the hash in a wheel's URL, and replace the copy that another runner on the same
# machine is using. --project keeps the repository's own uv settings out of it.
_INSTALL_SCRIPT = ShellScript(f"""\
venv="$RUNNER_TEMP/gpuwheel-venv"
add() {{ uv pip install --project "$RUNNER_TEMP" --python "$venv" --no-deps "$@"; }}
uv venv --project "$RUNNER_TEMP" --python {PYTHON} "$venv"
add "$GPUWHEEL_SOURCE"
add --require-hashes --requirements - < "$(find "$venv" -name {PINS.name})"
printf '%s\\n' "$venv/bin" "$venv/Scripts" >> "$GITHUB_PATH"
""")
_UV = {"uses": pinned("astral-sh/setup-uv"), "with": {"version": pinned_version("uv"), "enable-cache": False}}
# These steps are skipped on gpuwheel's own engine, which sets GPUWHEEL and provides gpuwheel itself.
INSTALL = (
    AnchoredMapping("uv", {"if": "${{ !env.GPUWHEEL }}", **_UV}),
    AnchoredMapping("gpuwheel", {"if": "${{ !env.GPUWHEEL }}", "working-directory": ".", "run": _INSTALL_SCRIPT}),
)
CELLS_ENV = AnchoredMapping("cells", {"CELLS": "${{ matrix.cells }}"})

# This step records when the job started, from which a build counts its time limit.
CLOCK = AnchoredMapping(
    "clock", {"id": "clock", "working-directory": ".", "run": 'echo "now=$(date +%s)" >> "$GITHUB_OUTPUT"'}
)
# A release is built from nothing but its sources, and gpuwheel's own engine has the user's cache.
_USES_CACHE = "!env.GPUWHEEL && github.ref_type != 'tag'"
CACHE = '"$RUNNER_TEMP/cache"'


def _restore_cache_step(job_name: str) -> YamlMapping:
    """Return the step that restores the newest build cache of a job. `job_name` is an expression for its name."""
    prefix = f"${{{{ github.workflow }}}}-${{{{ {job_name} }}}}+"
    inputs = {"path": "${{ runner.temp }}/cache", "key": prefix, "restore-keys": prefix}
    return {"if": f"${{{{ {_USES_CACHE} && {job_name} }}}}", "uses": pinned("actions/cache/restore"), "with": inputs}


RESTORE_CACHE = AnchoredMapping("restore", {"id": "restore", **_restore_cache_step("matrix.name")})
TRIM_CACHE: YamlMapping = {"id": "trim", "if": f"${{{{ always() && {_USES_CACHE} }}}}"}
"""The step that trims the cache, without its command. It outputs a digest, so that no cache is saved unchanged."""
_CONTENTS = "steps.trim.outputs.contents"
SAVE_CACHE = AnchoredMapping(
    "save",
    {
        "if": f"${{{{ always() && {_CONTENTS} && !endsWith(steps.restore.outputs.cache-matched-key, {_CONTENTS}) }}}}",
        "uses": pinned("actions/cache/save"),
        "with": {"path": RESTORE_CACHE["with"]["path"], "key": f"{RESTORE_CACHE['with']['key']}${{{{ {_CONTENTS} }}}}"},
    },
)
CACHE_ENV = {
    "GPUWHEEL_BUILD_CACHE_DIR": (
        "${{ env.GPUWHEEL_BUILD_CACHE_DIR || !env.GPUWHEEL && format('{0}/cache', runner.temp) || '' }}"
    )
}
BUILD_ENV = AnchoredMapping(
    "building", {**CELLS_ENV, "GPUWHEEL_STARTED": "${{ steps.clock.outputs.now }}", **CACHE_ENV}
)
FOR_GPU_TESTS = "for-gpu-tests"
"""The artifact with all of a run's files and receipts, for a maintainer who has no GPU runner."""


EARLIER = '"$RUNNER_TEMP/earlier"'
"""The folder of the receipts that earlier runs have handed on."""
_RESULTS_CACHE = {
    "path": "${{ runner.temp }}/earlier",
    "key": "${{ github.workflow }}-results+${{ steps.gate.outputs.now }}",
}
_RESULTS_KEY_PREFIX = "${{ github.workflow }}-results+"
# A cache entry serves only runners with the same paths, so the receipts reach the other jobs as an artifact.
FETCH_RESULTS: tuple[YamlMapping, ...] = (
    {
        "if": "steps.plan.outputs.reuses",
        "uses": pinned("actions/cache/restore"),
        "with": {"path": _RESULTS_CACHE["path"], "key": _RESULTS_KEY_PREFIX, "restore-keys": _RESULTS_KEY_PREFIX},
    },
    {
        "if": "steps.plan.outputs.reuses",
        "uses": pinned("actions/upload-artifact"),
        "with": {
            "name": "earlier-receipts",
            "path": _RESULTS_CACHE["path"],
            "if-no-files-found": "ignore",
            "include-hidden-files": True,
            "retention-days": 1,
            "overwrite": True,
        },
    },
)
SAVE_RESULTS: YamlMapping = {
    "if": "${{ !cancelled() && steps.gate.outputs.now && github.ref_type != 'tag' }}",
    "uses": pinned("actions/cache/save"),
    "with": _RESULTS_CACHE,
}


def restore_other_cache_step(position: int) -> YamlMapping:
    """Return the step that restores the build cache of the job at one position of `matrix.caches`."""
    return _restore_cache_step(f"matrix.caches[{position}]")


def _download_step(pattern: str, folder: str = "dist", more_inputs: YamlMapping | None = None) -> YamlMapping:
    """Return the step that downloads the artifacts that match a pattern into one folder of RUNNER_TEMP."""
    inputs = {"pattern": pattern, "path": f"${{{{ runner.temp }}}}/{folder}", "merge-multiple": True}
    if more_inputs:
        inputs |= more_inputs
    return {"uses": pinned("actions/download-artifact"), "with": inputs}


DOWNLOAD = AnchoredMapping("download", {"if": "matrix.downloads", **_download_step("${{ matrix.downloads }}")})
DOWNLOAD_EARLIER = AnchoredMapping("earlier", _download_step("earlier-receipts", "earlier"))
DOWNLOAD_WHEELS = _download_step("wheel-*")
DOWNLOAD_RELEASE = AnchoredMapping("release", _download_step("{wheel-*,sdist,test-*}"))
_PROMOTED_RUN_INPUTS = {
    "run-id": "${{ needs.plan.outputs.promoted || github.run_id }}",
    "github-token": "${{ needs.plan.outputs.promoted && github.token || '' }}",
}
DOWNLOAD_PROMOTED = AnchoredMapping("release", _download_step("{wheel-*,sdist,test-*}", "dist", _PROMOTED_RUN_INPUTS))
"""Takes the place of `DOWNLOAD_RELEASE` where a release may have the files of an earlier run."""
REMOVE_BRANCHES = AnchoredMapping("remove-branches", {"run": 'rm -rf "$RUNNER_TEMP/out/branches"'})


def download_branch_step(branch: str, parent: str) -> YamlMapping:
    """Return the step that fetches the wheels of a branch's last green run, for the cells that need them."""
    run = {"run-id": f"${{{{ fromJSON(needs.plan.outputs.runs)['{branch}'] }}}}", "github-token": "${{ github.token }}"}
    folder = f"{parent}/{FromBranch(branch).folder.as_posix()}"
    return {"if": f"contains(matrix.branches, '{branch}')", **_download_step("wheel-*", folder, run)}


def deploy_pages_steps(artifact: str, days: int) -> list[YamlMapping]:
    """Return the steps that deploy an artifact. GitHub Pages takes one tar file, in the artifact `github-pages`."""
    packing = 'tar --directory "$RUNNER_TEMP/site" -cvf "$RUNNER_TEMP/artifact.tar" .'
    upload = {"name": "github-pages", "path": "${{ runner.temp }}/artifact.tar", "retention-days": days}
    rehearsal = 'echo "::notice::On GitHub, the artifact github-pages would now be deployed."'
    return [
        _download_step(artifact, "site"),
        {"working-directory": ".", "run": packing},
        {"uses": pinned("actions/upload-artifact"), "with": upload | {"overwrite": True}},
        {"id": "deploy", "if": "${{ !env.GPUWHEEL }}", "uses": pinned("actions/deploy-pages")},
        {"if": "${{ env.GPUWHEEL }}", "working-directory": ".", "run": rehearsal},
    ]
