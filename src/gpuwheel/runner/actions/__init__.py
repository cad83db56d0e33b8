"""Actions that are built in, at whatever version a workflow pins."""

import importlib

from msgspec import Struct

from gpuwheel.runner.actions.call import Call
from gpuwheel.runner.request import Request
from gpuwheel.runner.sources import Sources


class BuiltIn(Struct, frozen=True):
    function: str
    inputs: str = ""
    """Those that it obeys, or that make no difference here. Others get a warning."""


_CACHE_INPUTS = "path key restore-keys fail-on-cache-miss lookup-only enablecrossosarchive upload-chunk-size"
_BUILT_IN = {
    "actions/checkout": BuiltIn(
        "checkout.checkout",
        "repository ref path clean token fetch-depth fetch-tags submodules lfs persist-credentials show-progress "
        "filter set-safe-directory",
    ),
    "actions/upload-artifact": BuiltIn(
        "artifacts.upload",
        "name path if-no-files-found retention-days overwrite include-hidden-files compression-level archive",
    ),
    "actions/upload-artifact/merge": BuiltIn(
        "artifacts.merge",
        "name pattern separate-directories delete-merged retention-days compression-level include-hidden-files",
    ),
    "actions/download-artifact": BuiltIn(
        "artifacts.download", "name path pattern merge-multiple artifact-ids run-id github-token"
    ),
    "actions/cache": BuiltIn("cache.restore_then_save", _CACHE_INPUTS),
    "actions/cache/restore": BuiltIn("cache.restore", _CACHE_INPUTS),
    "actions/cache/save": BuiltIn("cache.save", _CACHE_INPUTS),
    "actions/setup-python": BuiltIn(
        "tools.setup_python",
        "python-version python-version-file freethreaded update-environment architecture allow-prereleases "
        "check-latest cache cache-dependency-path token",
    ),
    "astral-sh/setup-uv": BuiltIn(
        "tools.setup_uv",
        "version python-version activate-environment enable-cache cache-dependency-glob cache-suffix github-token",
    ),
    "jimver/cuda-toolkit": BuiltIn(
        "tools.setup_cuda",
        "cuda sub-packages non-cuda-sub-packages method linux-local-args use-github-cache use-local-cache "
        "log-file-suffix",
    ),
    "dorny/test-reporter": BuiltIn(
        "test_reports.report", "name path reporter fail-on-error fail-on-empty working-directory token"
    ),
}
_PUBLISHERS = {
    *("pypa/gh-action-pypi-publish", "softprops/action-gh-release", "ncipollo/release-action"),
    *("actions/create-release", "actions/upload-release-asset", "svenstaro/upload-release-action"),
    *("actions/deploy-pages", "peaceiris/actions-gh-pages", "jamesives/github-pages-deploy-action"),
    *("actions/attest-build-provenance", "docker/build-push-action"),
}
_REHEARSAL = BuiltIn("publishing.rehearse")


def find(uses: str, request: Request, sources: Sources) -> BuiltIn | None:
    name = uses.partition("@")[0].lower()
    if sources.replacement(uses):
        return None
    return _REHEARSAL if publishes(uses) and not request.allow_publish else _BUILT_IN.get(name)


def may_check_out(uses: str, request: Request, sources: Sources) -> bool:
    """Say whether an action may bring the working tree into a job. Any that is not built in may."""
    return find(uses, request, sources) in (None, _BUILT_IN["actions/checkout"])


def publishes(uses: str) -> bool:
    return uses.partition("@")[0].lower() in _PUBLISHERS


def perform(built_in: BuiltIn, call: Call) -> None:
    ignored = [name for name, value in call.inputs.items() if value and name not in built_in.inputs.split()]
    if ignored and built_in is not _REHEARSAL:
        call.job.log.annotate("warning", f"The built-in {call.uses.partition('@')[0]} ignores {', '.join(ignored)}.")
    module, _, function = built_in.function.partition(".")
    getattr(importlib.import_module(f"{__name__}.{module}"), function)(call)
