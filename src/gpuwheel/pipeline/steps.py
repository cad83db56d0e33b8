"""The steps that several jobs of the workflow share."""

from typing import Any

from gpuwheel.pipeline.installing import PINS, PYTHON, pinned_version
from gpuwheel.pipeline.yaml_text import AnchoredMapping, ShellScript, pinned
from gpuwheel.wheels.config.siblings import FromBranch

YamlMapping = dict[str, Any]

IS_OWN_CODE = (
    "(github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository)"
)
GITHUB_TOKEN = {"GITHUB_TOKEN": "${{ github.token }}"}
DIST, OUT = '"$RUNNER_TEMP/dist"', '"$RUNNER_TEMP/out"'

# `uv tool install` would ignore the hash in a wheel's URL, and replace the copy that another runner on the same
# machine is using. --project keeps the repository's own uv settings out of it.
_INSTALLING = ShellScript(f"""\
venv="$RUNNER_TEMP/gpuwheel-venv"
add() {{ uv pip install --project "$RUNNER_TEMP" --python "$venv" --no-deps "$@"; }}
uv venv --project "$RUNNER_TEMP" --python {PYTHON} "$venv"
add "$GPUWHEEL_SOURCE"
add --require-hashes --requirements - < "$(find "$venv" -name {PINS.name})"
printf '%s\\n' "$venv/bin" "$venv/Scripts" >> "$GITHUB_PATH"
""")
_UV = {"uses": pinned("astral-sh/setup-uv"), "with": {"version": pinned_version("uv"), "enable-cache": False}}
# gpuwheel's own engine sets GPUWHEEL, and brings itself along.
INSTALL = (
    AnchoredMapping("uv", {"if": "${{ !env.GPUWHEEL }}", **_UV}),
    AnchoredMapping("gpuwheel", {"if": "${{ !env.GPUWHEEL }}", "working-directory": ".", "run": _INSTALLING}),
)
CELLS = AnchoredMapping("cells", {"CELLS": "${{ matrix.cells }}"})

CLOCK = AnchoredMapping(
    "clock", {"id": "clock", "working-directory": ".", "run": 'echo "now=$(date +%s)" >> "$GITHUB_OUTPUT"'}
)
# A release is built from nothing but its sources, and gpuwheel's own engine has the user's cache.
_USES_CACHE = "!env.GPUWHEEL && github.ref_type != 'tag'"
CACHE = '"$RUNNER_TEMP/cache"'


def _restoring_cache(job_name: str) -> YamlMapping:
    """Return the step that takes the newest build cache of the job whose name an expression gives."""
    prefix = f"${{{{ github.workflow }}}}-${{{{ {job_name} }}}}+"
    inputs = {"path": "${{ runner.temp }}/cache", "key": prefix, "restore-keys": prefix}
    return {"if": f"${{{{ {_USES_CACHE} && {job_name} }}}}", "uses": pinned("actions/cache/restore"), "with": inputs}


RESTORE = AnchoredMapping("restore", {"id": "restore", **_restoring_cache("matrix.name")})
TRIMMING: YamlMapping = {"id": "trim", "if": f"${{{{ always() && {_USES_CACHE} }}}}"}
"""All but the command of the step that names the cache by its contents. One that has not changed is not saved again."""
_CONTENTS = "steps.trim.outputs.contents"
SAVE = AnchoredMapping(
    "save",
    {
        "if": f"${{{{ always() && {_CONTENTS} && !endsWith(steps.restore.outputs.cache-matched-key, {_CONTENTS}) }}}}",
        "uses": pinned("actions/cache/save"),
        "with": {"path": RESTORE["with"]["path"], "key": f"{RESTORE['with']['key']}${{{{ {_CONTENTS} }}}}"},
    },
)
CACHING = {
    "GPUWHEEL_BUILD_CACHE_DIR": (
        "${{ env.GPUWHEEL_BUILD_CACHE_DIR || !env.GPUWHEEL && format('{0}/cache', runner.temp) || '' }}"
    )
}
BUILDING = AnchoredMapping("building", {**CELLS, "GPUWHEEL_STARTED": "${{ steps.clock.outputs.now }}", **CACHING})
FOR_GPU_TESTS = "for-gpu-tests"
"""The artifact with all of a run's files and receipts, for a maintainer who has no GPU runner."""


EARLIER = '"$RUNNER_TEMP/earlier"'
"""The folder of the receipts that earlier runs have handed on."""
_RESULTS = {"path": "${{ runner.temp }}/earlier", "key": "${{ github.workflow }}-results+${{ steps.gate.outputs.now }}"}
# A cache entry serves only runners with the same paths, so the receipts reach the other jobs as an artifact.
FETCH_RESULTS: tuple[YamlMapping, ...] = (
    {
        "if": "steps.plan.outputs.reuses",
        "uses": pinned("actions/cache/restore"),
        "with": _RESULTS
        | {"key": "${{ github.workflow }}-results+", "restore-keys": "${{ github.workflow }}-results+"},
    },
    {
        "if": "steps.plan.outputs.reuses",
        "uses": pinned("actions/upload-artifact"),
        "with": {"name": "earlier-receipts", "path": _RESULTS["path"], "if-no-files-found": "ignore"}
        | {"include-hidden-files": True, "retention-days": 1, "overwrite": True},
    },
)
SAVE_RESULTS: YamlMapping = {
    "if": "${{ !cancelled() && steps.gate.outputs.now && github.ref_type != 'tag' }}",
    "uses": pinned("actions/cache/save"),
    "with": _RESULTS,
}


def restore_cache_of(position: int) -> YamlMapping:
    """Return the step that takes the build cache of one of `matrix.caches`."""
    return _restoring_cache(f"matrix.caches[{position}]")


def _download(pattern: str, folder: str = "dist", more_inputs: YamlMapping | None = None) -> YamlMapping:
    inputs = {"pattern": pattern, "path": f"${{{{ runner.temp }}}}/{folder}", "merge-multiple": True}
    return {"uses": pinned("actions/download-artifact"), "with": inputs | (more_inputs or {})}


DOWNLOAD = AnchoredMapping("download", {"if": "matrix.downloads", **_download("${{ matrix.downloads }}")})
DOWNLOAD_EARLIER = AnchoredMapping("earlier", _download("earlier-receipts", "earlier"))
DOWNLOAD_WHEELS = _download("wheel-*")
DOWNLOAD_RELEASE = AnchoredMapping("release", _download("{wheel-*,sdist,test-*}"))
_OF_PROMOTED_RUN = {
    "run-id": "${{ needs.plan.outputs.promoted || github.run_id }}",
    "github-token": "${{ needs.plan.outputs.promoted && github.token || '' }}",
}
DOWNLOAD_PROMOTED = AnchoredMapping("release", _download("{wheel-*,sdist,test-*}", "dist", _OF_PROMOTED_RUN))
"""Takes the place of `DOWNLOAD_RELEASE` where a release may have the files of an earlier run."""
REMOVE_BRANCHES = AnchoredMapping("remove-branches", {"run": 'rm -rf "$RUNNER_TEMP/out/branches"'})


def download_of_branch(branch: str, parent: str) -> YamlMapping:
    """Return the step that fetches the wheels of a branch's last green run, for the cells that need them."""
    run = {"run-id": f"${{{{ fromJSON(needs.plan.outputs.runs)['{branch}'] }}}}", "github-token": "${{ github.token }}"}
    folder = f"{parent}/{FromBranch(branch).folder.as_posix()}"
    return {"if": f"contains(matrix.branches, '{branch}')", **_download("wheel-*", folder, run)}


def deploying_pages(artifact: str, days: int) -> list[YamlMapping]:
    """Return the steps that deploy an artifact. GitHub Pages takes one tar file, in the artifact `github-pages`."""
    packing = 'tar --directory "$RUNNER_TEMP/site" -cvf "$RUNNER_TEMP/artifact.tar" .'
    upload = {"name": "github-pages", "path": "${{ runner.temp }}/artifact.tar", "retention-days": days}
    rehearsal = 'echo "::notice::On GitHub, the artifact github-pages would now be deployed."'
    return [
        _download(artifact, "site"),
        {"working-directory": ".", "run": packing},
        {"uses": pinned("actions/upload-artifact"), "with": upload | {"overwrite": True}},
        {"id": "deploy", "if": "${{ !env.GPUWHEEL }}", "uses": pinned("actions/deploy-pages")},
        {"if": "${{ env.GPUWHEEL }}", "working-directory": ".", "run": rehearsal},
    ]
