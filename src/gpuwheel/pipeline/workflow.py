"""Generates the workflow file, writes it, and compares it with the one in the repository."""

import difflib
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.errors import InputError
from gpuwheel.core.files import replacing
from gpuwheel.core.git import repository_of
from gpuwheel.pipeline.document import WorkflowBuilder
from gpuwheel.pipeline.installing import KEPT_WHEEL, named_source
from gpuwheel.pipeline.yaml_text import to_yaml
from gpuwheel.wheels.config.packages import normalised
from gpuwheel.wheels.plan.cells import Plan

_HEADER = "# Written by `gpuwheel generate`"


@dataclass(frozen=True)
class GeneratedWorkflow:
    """The text of a generated workflow, and its place in the repository."""

    root: Path
    """The root of the repository."""
    file: str
    """The workflow's path, relative to `root`."""
    text: str
    keeps_wheel: bool
    """Whether its jobs install gpuwheel from a wheel that `generate` keeps in the repository."""

    @property
    def on_disk(self) -> str | None:
        """The text that the file has now, or None if it does not exist."""
        path = self.root / self.file
        if not path.is_file():
            return None
        return path.read_text(encoding="utf-8-sig", errors="replace")

    def drift(self) -> str:
        """Return the diff from the file in the repository to this text. It is empty if the file is up to date."""
        old = (self.on_disk or "").splitlines(keepends=True)
        new = self.text.splitlines(keepends=True)
        return "".join(difflib.unified_diff(old, new, self.file, "what the table gives"))

    def write(self) -> None:
        """Write the file. One that gpuwheel did not generate is never overwritten."""
        if self.on_disk and not self.on_disk.startswith(_HEADER):
            raise InputError("was not written by gpuwheel", where=self.file, remedy="Rename it, or delete it.")
        with replacing(self.root / self.file) as scratch:
            scratch.write_text(self.text, encoding="utf-8", newline="\n")


def generate(plan: Plan) -> GeneratedWorkflow:
    """Return the workflow for a plan, without writing it.

    It is named after the project's folder and its configuration.
    """
    config = plan.config
    root = repository_of(config.project) or config.project
    folder = config.project.relative_to(root)
    table = config.file.resolve()
    if not table.is_relative_to(root):
        raise InputError("is outside the repository, so no job would see it", where=str(table), remedy="Move it in.")

    name_parts = ["gpuwheel", *map(normalised, folder.parts)]
    table_path = None
    if table != config.project / "pyproject.toml":
        table_path = table.relative_to(root).as_posix()
        name_parts.append(normalised(table.stem))
    name = "-".join(name_parts)

    source = named_source(config)
    document = WorkflowBuilder(plan, folder.as_posix(), table_path).build(name, source or f"./{KEPT_WHEEL}")
    text = f"{_HEADER} from [tool.gpuwheel]. Change the table, and generate this file again.\n"
    text += "# `gpuwheel run` runs it on your own machine.\n" + to_yaml(document)
    return GeneratedWorkflow(root, f".github/workflows/{name}.yml", text, keeps_wheel=source is None)
