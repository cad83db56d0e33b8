"""Stands in for actions that publish, unless the user allows them."""

from gpuwheel.runner.actions import globs
from gpuwheel.runner.actions.call import ActionCall


def rehearse(call: ActionCall) -> None:
    default = ["dist"] if "pypi" in call.uses else []
    patterns = [line for name in ("files", "packages-dir", "artifacts", "folder") for line in call.lines(name)]
    names = ", ".join(file.name for file in globs.find(call.job, patterns or default)) or "no files"
    target = call.text("repository-url") or call.text("tag_name") or call.text("tag")
    message = f"{call.uses} would publish {names}" + (f" to {target}" if target else "")
    call.job.log.annotate("notice", f"{message}. Nothing was published; --allow-publish runs it.")
