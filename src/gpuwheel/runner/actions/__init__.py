"""Actions that are built in. Each takes the inputs, and gives the outputs, of the release that a workflow names."""

import importlib

from gpuwheel.core.errors import suggest
from gpuwheel.runner.actions.call import ActionCall
from gpuwheel.runner.actions.interfaces import BuiltIn, interfaces
from gpuwheel.runner.request import RunRequest
from gpuwheel.runner.sources import RunSources

__all__ = ["BuiltIn", "find", "may_check_out", "perform", "publishes"]

_PUBLISHERS = {
    *("pypa/gh-action-pypi-publish", "softprops/action-gh-release", "ncipollo/release-action"),
    *("actions/create-release", "actions/upload-release-asset", "svenstaro/upload-release-action"),
    *("actions/deploy-pages", "peaceiris/actions-gh-pages", "jamesives/github-pages-deploy-action"),
    *("actions/attest-build-provenance", "docker/build-push-action"),
}
_PUBLISH_DRY_RUN = BuiltIn("publishing.rehearse")


def find(uses: str, request: RunRequest, sources: RunSources) -> BuiltIn | None:
    """Return the built-in implementation of an action, or None if the action's own code is to be run.

    Unless the user allows publishing, an action that publishes gets a stand-in that only says what it would do.
    """
    name = uses.partition("@")[0].lower()
    if sources.replacement(uses):
        return None
    if publishes(uses) and not request.allow_publish:
        return _PUBLISH_DRY_RUN
    return interfaces().get(name)


def may_check_out(uses: str, request: RunRequest, sources: RunSources) -> bool:
    """Check whether an action may bring the working tree into a job. Any that is not built in may."""
    return find(uses, request, sources) in (None, interfaces()["actions/checkout"])


def publishes(uses: str) -> bool:
    """Check whether an action is one of those known to publish packages, releases, pages or images."""
    return uses.partition("@")[0].lower() in _PUBLISHERS


def perform(built_in: BuiltIn, call: ActionCall) -> None:
    """Run a built-in action: validate its inputs, call its function, and drop outputs that its release lacks."""
    if built_in is not _PUBLISH_DRY_RUN:
        built_in.check_release(call.uses)
        _warn_of_unused_inputs(built_in, call)
        call.inputs = built_in.read_inputs(call.uses, call.inputs)

    module_name, _, function_name = built_in.function.partition(".")
    module = importlib.import_module(f"{__name__}.{module_name}")
    getattr(module, function_name)(call)

    for name, since in built_in.outputs.items():
        if call.release.is_before(since):
            call.outputs.pop(name, None)


def _warn_of_unused_inputs(built_in: BuiltIn, call: ActionCall) -> None:
    """Warn of each input that the action's release does not have, or that the built-in action ignores."""
    for name, value in call.inputs.items():
        declared = built_in.inputs.get(name)
        unknown = f"{call.uses} has no input {name!r}, so it has no effect."
        if declared is None:
            call.warn(f"{unknown} {suggest(name, built_in.inputs)}".rstrip())
        elif call.release.is_before(declared.since):
            call.warn(f"{unknown} It came with v{declared.since}.")
        elif not declared.exists_in(call.release):
            call.warn(f"{unknown} It went with v{declared.until}.")
        elif declared.ignored and value not in ("", "false"):
            call.warn(f"The built-in {call.uses.partition('@')[0]} ignores {name}.")
