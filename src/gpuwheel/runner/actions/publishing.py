"""Stands in for actions that publish, unless the user allows them."""

from gpuwheel.runner.actions import globs
from gpuwheel.runner.actions.call import ActionCall


def rehearse(call: ActionCall) -> None:
    """Report what a publishing action would have published, and where, without publishing anything."""
    patterns = []
    for input_name in ("files", "packages-dir", "artifacts", "folder"):
        patterns += call.lines(input_name)
    if not patterns and "pypi" in call.uses:
        patterns = ["dist"]
    names = ", ".join(file.name for file in globs.find(call.job, patterns))

    message = f"{call.uses} would publish {names or 'no files'}"
    for input_name in ("repository-url", "tag_name", "tag"):
        if target := call.text(input_name):
            message += f" to {target}"
            break
    call.job.log.annotate("notice", f"{message}. Nothing was published; --allow-publish runs it.")
