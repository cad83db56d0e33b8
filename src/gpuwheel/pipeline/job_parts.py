"""Makes the parts that many jobs of the workflow have in common, and that depend on the project's table."""

import json
from pathlib import Path

from gpuwheel.core.git import repository_of
from gpuwheel.pipeline import triggers
from gpuwheel.pipeline.runners import HOSTED, Runners, is_hosted
from gpuwheel.pipeline.steps import DIST, DOWNLOAD_PROMOTED, DOWNLOAD_RELEASE, INSTALL, IS_OWN_CODE, YamlMapping
from gpuwheel.pipeline.yaml_text import AnchoredMapping, literal, pinned
from gpuwheel.wheels.config.load import Config


class JobParts:
    """The common steps and keys of one workflow's jobs.

    A step that has a YAML anchor must be the same object wherever it is used, so each is made once, here.
    """

    def __init__(self, config: Config, *, has_own_table_file: bool, reads_other_runs: bool) -> None:
        self.config = config
        self._settings = config.table.workflow
        self._has_own_table_file = has_own_table_file
        self.reads_other_runs = reads_other_runs

        checkout = {"uses": pinned("actions/checkout"), "with": _checkout_inputs(config.project)}
        self.checkout = AnchoredMapping("checkout", checkout)
        self.set_up = (self.checkout, *INSTALL)
        """The steps that check out the repository and install gpuwheel."""
        self.fetch_release_files = self._release_file_steps()
        """The steps that put the wheels, sdists and receipts of a release into one folder."""

    def run(self, arguments: str, env: YamlMapping | None = None) -> YamlMapping:
        """Return the step that runs a gpuwheel command."""
        program = "gpuwheel"
        if self._has_own_table_file:
            program += ' --config "$GITHUB_WORKSPACE/$TABLE"'

        step: YamlMapping = {"run": f"{program} {arguments}"}
        if env:
            step["env"] = env
        return step

    def upload(
        self, path: str, *, if_empty: str, name: str = "${{ matrix.name }}", with_hidden: bool = False
    ) -> YamlMapping:
        """Return the step that uploads an artifact. `if_empty` is the action's `if-no-files-found`."""
        inputs: YamlMapping = {
            "name": name,
            "path": path,
            "if-no-files-found": if_empty,
            "retention-days": self._settings.retention_days,
            "overwrite": True,
        }
        if with_hidden:
            inputs["include-hidden-files"] = True
        return {"uses": pinned("actions/upload-artifact"), "with": inputs}

    def permissions(self, contents: str) -> YamlMapping:
        """Return the token's permissions, with `read` or `write` access to the repository's contents."""
        permissions = {"contents": contents}
        if self.reads_other_runs:
            permissions["actions"] = "read"
        return permissions

    def on_default_runner(self, *, timeout_minutes: int) -> YamlMapping:
        """Return the keys `runs-on` and `timeout-minutes` of a job that any machine can do."""
        labels = Runners(self.config).default
        runs_on: str | tuple[str, ...]
        if not is_hosted(labels) and not self._settings.forks_on_self_hosted:
            # A fork's code goes to one of GitHub's runners instead.
            quoted = json.dumps(labels).replace("'", "''")
            runs_on = f"${{{{ {IS_OWN_CODE} && fromJSON('{quoted}') || '{HOSTED['default']}' }}}}"
        elif len(labels) == 1:
            runs_on = literal(labels[0])
        else:
            runs_on = tuple(map(literal, labels))
        return {"runs-on": runs_on, "timeout-minutes": timeout_minutes}

    def _release_file_steps(self) -> list[YamlMapping]:
        """Return the steps that download a release's files, and add the receipts that came as the run's input."""
        steps: list[YamlMapping] = []
        if triggers.promotes(self.config.table):
            steps.append(DOWNLOAD_PROMOTED)
        else:
            steps.append(DOWNLOAD_RELEASE)

        if triggers.takes_receipts(self.config.table):
            step = {"if": f"inputs.{triggers.RECEIPTS_INPUT}", **self.run(f"ci take-receipts --into {DIST}")}
            steps.append(AnchoredMapping("receipts", step))
        return steps


def _checkout_inputs(project: Path) -> YamlMapping:
    """Return the inputs of actions/checkout.

    They ask for submodules and Git LFS only where those are used, since either fails in an image that has no git.
    """
    repository = repository_of(project) or project
    inputs: YamlMapping = {"fetch-depth": 0, "persist-credentials": False}
    if (repository / ".gitmodules").exists():
        inputs["submodules"] = "recursive"
    if _uses_lfs(repository) or _uses_lfs(project):
        inputs["lfs"] = True
    return inputs


def _uses_lfs(folder: Path) -> bool:
    attributes = folder / ".gitattributes"
    return attributes.is_file() and b"filter=lfs" in attributes.read_bytes()
