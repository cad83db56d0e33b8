"""The publish stage: every check of every destination comes before the first upload."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuwheel.core.ci_event import in_actions
from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.wording import some_of
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.release import ReleaseSettings
from gpuwheel.wheels.config.tags import packages_of_tag, tag_form, version_in
from gpuwheel.wheels.publish.destination import Destination
from gpuwheel.wheels.publish.file_set import FileSet, collect
from gpuwheel.wheels.publish.github import GitHubRelease
from gpuwheel.wheels.publish.index import Index, TrialIndex
from gpuwheel.wheels.publish.ref import Ref, find_ref, is_behind, is_rehearsal, refuse_pull_requests
from gpuwheel.wheels.publish.report import Conclusion, PublishReport
from gpuwheel.wheels.publish.selection import in_tier
from gpuwheel.wheels.publish.settings import PublishOptions, release_settings
from gpuwheel.wheels.publish.static_index import StaticIndex
from gpuwheel.wheels.publish.versions import check_versions, fits
from gpuwheel.wheels.receipts.evidence import Evidence, weigh
from gpuwheel.wheels.receipts.folder import FOLDER_NAME


def publish(config: Config, request: PublishOptions) -> PublishReport:
    ref = find_ref(config, request.tag)
    refuse_pull_requests(config, ref)
    settings = release_settings(config, request)
    tags = _release_tags(ref, config, settings)
    rolling = settings.rolling if ref.is_default_branch and not (tags or request.trial_only) else None
    if not (tags or rolling):
        return _nothing_to_publish(ref, settings, is_error=bool(request.tag) or not in_actions())
    if rolling and is_behind(config, ref, rolling):
        return PublishReport("skipped", f"{rolling} already has a later commit", commit=ref.commit)

    packages = packages_of_tag(tags[0], settings, config.packages) if tags else config.packages
    found = collect(config, request.folder, packages, needs_sdists=in_actions())
    # Of a candidate's tag and the release's on one commit, the files' version decides.
    tag = next((each for each in tags if fits(each, found.files, settings)), tags[0]) if tags else None
    evidence = _weigh_receipts(found, request.folder, ref, is_rolling=bool(rolling))
    found.untested_gpus = evidence.untested_gpus
    destinations = _for_tag(found, settings, tag, ref) if tag else []
    if rolling:
        destinations.append(GitHubRelease(found, rolling, ref.commit, is_rolling=True))
    receipt_problems, receipt_notes = _objections(evidence, request, config)
    problems = [*found.problems, *check_versions(found.files, tag, settings), *receipt_problems]
    problems += [problem for destination in destinations for problem in destination.check()]
    if request.trial_only:
        destinations = [destination for destination in destinations if destination.kind == "trial-index"]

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
        untested_gpus=evidence.untested_gpus,
        notes=[*found.notes, *receipt_notes, *(note for destination in destinations for note in destination.notes)],
    )


def _weigh_receipts(found: FileSet, folder: Path, ref: Ref, *, is_rolling: bool) -> Evidence:
    sdists = [file.path for file in found.files if file.cell is None]
    is_push_to_branch = os.environ.get("GITHUB_EVENT_NAME") == "push" and not ref.tags
    plan = in_tier(found.plan, "push" if is_push_to_branch else "all")
    if is_rolling and plan.config.table.workflow.gpu_runners is False:
        plan = replace(plan, tests=tuple(test for test in plan.tests if not test.environment.gpu))
    return weigh(plan, found.wheels, sdists, folder, ref.commit)


def _objections(evidence: Evidence, request: PublishOptions, config: Config) -> tuple[list[GpuwheelError], list[str]]:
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


def _release_tags(ref: Ref, config: Config, settings: ReleaseSettings) -> list[str]:
    """Return the tags that ask for a release. They all stand for the same packages."""
    if not settings.publishes_tags:
        return []
    released = {tag: packages_of_tag(tag, settings, config.packages) for tag in ref.tags}
    tags = [tag for tag, packages in released.items() if packages]
    if len({released[tag] for tag in tags}) > 1:
        raise InputError(
            f"this commit has the tags of several releases: {some_of(tags)}", remedy="Publish each with --tag."
        )
    return tags


def _nothing_to_publish(ref: Ref, settings: ReleaseSettings, *, is_error: bool) -> PublishReport:
    wanted = []
    if settings.publishes_tags:
        wanted.append("a tag of the form " + " or ".join(dict.fromkeys([settings.tag, *settings.tags.values()])))
    if settings.rolling:
        wanted.append("the default branch")
    reason = f"{ref} publishes nothing; only {' or '.join(wanted)} does"
    if is_error:
        raise InputError(reason, remedy="Check out what is to be published, or name the release with --tag.")
    return PublishReport("skipped", reason, commit=ref.commit)


def _for_tag(found: FileSet, settings: ReleaseSettings, tag: str, ref: Ref) -> list[Destination]:
    """The trial index comes first. The static index comes last, since its links may lead to the GitHub release."""
    index: list[Destination] = [Index(found, settings)] if settings.index else []
    static: list[Destination] = [StaticIndex(found, settings, tag)] if settings.static_index else []
    trial: list[Destination] = []
    if settings.trial_index:
        files = index[0].files if index else found.files
        trial.append(TrialIndex(replace(found, files=list(files)), settings))
    if not settings.github:
        return [*trial, *index, *static]
    version = version_in(tag, tag_form(found.packages[0], settings))
    github = GitHubRelease(
        found,
        tag,
        ref.commit,
        is_prerelease=bool(version and version.is_prerelease),
        others=[*index, *static],
    )
    return [*trial, *index, github, *static]


def _why_not_send(request: PublishOptions) -> str:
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
