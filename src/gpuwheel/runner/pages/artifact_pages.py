"""Serves a run's artifacts: the list of an artifact's files, and their downloads."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.runner.pages import downloads
from gpuwheel.runner.pages.handlers import Handlers, Listing
from gpuwheel.runner.store.records import Artifact, RunRecord


class ArtifactPages(Handlers):
    """The handlers for a run's artifacts."""

    def files(self, request: Request) -> Response:
        """List one page of an artifact's files."""
        run = self.find_run(request)
        artifact = _find_artifact(run, request)
        return self.render_page(request, "files", run, artifact=artifact, listing=Listing.of(artifact.files, request))

    def download(self, request: Request) -> Response:
        """Send the one file of an artifact that the address names, or else all of them as a zip archive."""
        artifact = _find_artifact(self.find_run(request), request)
        path = request.query_params.get("file")
        files = [file for file in artifact.files if path in (None, file.path)]
        if not files:
            raise HTTPException(404, "The artifact has no such file.")

        contents = {file.path: self.store.artifacts.verified(artifact, file) for file in files}
        if path:
            return downloads.file_download(contents[path], path.rpartition("/")[2])
        return downloads.zip_download(contents, f"{artifact.name}.zip")


def _find_artifact(run: RunRecord, request: Request) -> Artifact:
    """Return the artifact that an address names. Fails if there is none, or if a later attempt has replaced it."""
    for artifact in run.artifacts:
        if artifact.name != request.query_params.get("name"):
            continue
        if artifact.attempt > run.attempt:
            raise GpuwheelError(
                f"{artifact.name} is now that of attempt {artifact.attempt}, and not of attempt {run.attempt}",
                remedy="A run keeps only the latest artifact of each name. The later attempt's page has that one.",
            )
        return artifact
    raise HTTPException(404, "This run has no such artifact.")
