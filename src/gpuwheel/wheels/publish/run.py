"""The publish stage: every check of every destination comes before the first upload."""

from collections.abc import Sequence
from pathlib import Path

from gpuwheel.core.ci_event import in_actions
from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.wording import some_of
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.release import ReleaseSettings
from gpuwheel.wheels.config.tags import version_in, version_text
from gpuwheel.wheels.publish.destination import Destination
from gpuwheel.wheels.publish.file_set import FileSet, collect
from gpuwheel.wheels.publish.github import GitHubRelease
from gpuwheel.wheels.publish.index import Index
from gpuwheel.wheels.publish.ref import Ref, find_ref, is_behind, is_rehearsal, refuse_pull_requests
from gpuwheel.wheels.publish.report import Conclusion, PublishReport
from gpuwheel.wheels.publish.settings import Request, release_settings
from gpuwheel.wheels.publish.static_index import StaticIndex
from gpuwheel.wheels.publish.versions import check_versions, choose_tag
from gpuwheel.wheels.receipts.evidence import Evidence, weigh
from gpuwheel.wheels.receipts.folder import FOLDER_NAME


def publish(config: Config, request: Request) -> PublishReport:
    refuse_pull_requests()
    settings = release_settings(config, request)
    ref = find_ref(config, request.tag)
    tags = _release_tags(ref, settings)
    rolling = settings.rolling if ref.is_default_branch and not tags else None
    if not (tags or rolling):
        return _nothing_to_publish(ref, settings, is_error=bool(request.tag) or not in_actions())
    if rolling and is_behind(config, ref, rolling):
        return PublishReport("skipped", f"{rolling} already has a later commit", commit=ref.commit)

    found = collect(config, request.folder, needs_sdists=in_actions())
    tag = choose_tag(tags, found.files, settings) if tags else None
    destinations = _for_tag(found, settings, tag, ref) if tag else []
    if rolling:
        destinations.append(GitHubRelease(found.files, config.project, rolling, ref.commit, is_rolling=True))
    evidence = _weigh_receipts(found, request.folder, ref)
    receipt_problems, receipt_notes = _objections(evidence, request, config)
    problems = [*found.problems, *check_versions(found.files, tag, settings), *receipt_problems]
    problems += [problem for destination in destinations for problem in destination.check()]

    reason = "" if problems else _why_not_send(request)
    if not (problems or reason):
        problems = _send(destinations)
    conclusion: Conclusion = "planned" if reason else "success"
    return PublishReport(
        conclusion="failure" if problems else conclusion,
        reason=reason,
        tag=tag or rolling,
        commit=ref.commit,
        files=found.files,
        destinations=destinations,
        problems=problems,
        unproven=evidence.missing,
        notes=[*found.notes, *receipt_notes, *(note for destination in destinations for note in destination.notes)],
    )


def _weigh_receipts(found: FileSet, folder: Path, ref: Ref) -> Evidence:
    sdists = [file.path for file in found.files if file.cell is None]
    return weigh(found.plan, found.wheels, sdists, folder, ref.commit)


def _objections(evidence: Evidence, request: Request, config: Config) -> tuple[list[GpuwheelError], list[str]]:
    """Return what in the receipts stops the release, and what is only worth a note."""
    problems, notes = list(evidence.refusals), []
    if request.allow_dirty or is_rehearsal():
        notes += [f"{each.where} {each.message}." for each in evidence.uncommitted]
    else:
        problems += evidence.uncommitted
    if evidence.missing:
        lack = f"there is no receipt for {some_of(evidence.missing, 20)}"
        if request.require_receipts or config.table.require_receipts:
            remedy = (
                "Build what is missing, run each test with `gpuwheel test --only ID` on a machine that can, "
                f"and bring the receipts to {request.folder / FOLDER_NAME}."
            )
            problems.append(GpuwheelError(lack, remedy=remedy))
        else:
            notes.append(f"{lack}. Set require-receipts = true to refuse such a release.")
    return problems, notes


def _release_tags(ref: Ref, settings: ReleaseSettings) -> list[str]:
    if not settings.publishes_tags:
        return []
    return [tag for tag in ref.tags if tag != settings.rolling and version_text(tag, settings.tag)]


def _nothing_to_publish(ref: Ref, settings: ReleaseSettings, *, is_error: bool) -> PublishReport:
    wanted = []
    if settings.publishes_tags:
        wanted.append(f"a tag of the form {settings.tag}")
    if settings.rolling:
        wanted.append("the default branch")
    reason = f"{ref} publishes nothing; only {' or '.join(wanted)} does"
    if is_error:
        raise InputError(reason, remedy="Check out what is to be published, or name the release with --tag.")
    return PublishReport("skipped", reason, commit=ref.commit)


def _for_tag(found: FileSet, settings: ReleaseSettings, tag: str, ref: Ref) -> list[Destination]:
    """The static index comes last, since its links may lead to the GitHub release."""
    index: list[Destination] = [Index(found, settings)] if settings.index else []
    static: list[Destination] = [StaticIndex(found, settings, tag)] if settings.static_index else []
    if not settings.github:
        return [*index, *static]
    version = version_in(tag, settings.tag)
    github = GitHubRelease(
        found.files,
        found.plan.config.project,
        tag,
        ref.commit,
        is_prerelease=bool(version and version.is_prerelease),
        others=[*index, *static],
    )
    return [*index, github, *static]


def _why_not_send(request: Request) -> str:
    if request.dry_run:
        return "this is a dry run"
    return "a job of `gpuwheel run` publishes only if GPUWHEEL_ALLOW_PUBLISH is true" if is_rehearsal() else ""


def _send(destinations: Sequence[Destination]) -> list[GpuwheelError]:
    """Stop at the first failure: a release page must not announce what the index lacks."""
    try:
        if problems := [problem for destination in destinations for problem in destination.survey()]:
            return problems
        for destination in destinations:
            destination.send()
            destination.is_verified = True
    except InputError:
        raise
    except GpuwheelError as problem:
        return [problem]
    except OSError as error:
        return [GpuwheelError(str(error), remedy="Check the path, its permissions and the free space.")]
    return []
