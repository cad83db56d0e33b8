"""The workflow file: where it goes, and whether it is up to date."""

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
    root: Path
    """The repository."""
    file: str
    text: str
    keeps_wheel: bool
    """Whether its jobs install gpuwheel from a wheel that `generate` keeps in the repository."""

    @property
    def on_disk(self) -> str | None:
        path = self.root / self.file
        return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else None

    def drift(self) -> str:
        old, new = (self.on_disk or "").splitlines(keepends=True), self.text.splitlines(keepends=True)
        return "".join(difflib.unified_diff(old, new, self.file, "what the table gives"))

    def write(self) -> None:
        if self.on_disk and not self.on_disk.startswith(_HEADER):
            raise InputError("was not written by gpuwheel", where=self.file, remedy="Rename it, or delete it.")
        with replacing(self.root / self.file) as scratch:
            scratch.write_text(self.text, encoding="utf-8", newline="\n")


def generate(plan: Plan) -> GeneratedWorkflow:
    config = plan.config
    root = repository_of(config.project) or config.project
    folder = config.project.relative_to(root)
    table = config.file.resolve()
    if not table.is_relative_to(root):
        raise InputError("is outside the repository, so no job would see it", where=str(table), remedy="Move it in.")

    source = named_source(config)
    other_table = None if table == config.project / "pyproject.toml" else table.relative_to(root).as_posix()
    name = "-".join(["gpuwheel", *map(normalised, [*folder.parts, *([table.stem] if other_table else [])])])
    document = WorkflowBuilder(plan, folder.as_posix(), other_table).whole(name, source or f"./{KEPT_WHEEL}")
    text = f"{_HEADER} from [tool.gpuwheel]. Change the table, and generate this file again.\n"
    text += "# `gpuwheel run` runs it on your own machine.\n" + to_yaml(document)
    return GeneratedWorkflow(root, f".github/workflows/{name}.yml", text, keeps_wheel=source is None)
