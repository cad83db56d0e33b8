"""Publishes a release. Every check of every destination comes before the first upload."""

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
from gpuwheel.wheels.publish.github import GithubDestination
from gpuwheel.wheels.publish.index import Index, TrialIndex
from gpuwheel.wheels.publish.ref import Ref, find_ref, is_behind, is_rehearsal, refuse_pull_requests
from gpuwheel.wheels.publish.report import Conclusion, PublishReport
from gpuwheel.wheels.publish.selection import in_tier
from gpuwheel.wheels.publish.settings import PublishOptions, release_settings
from gpuwheel.wheels.publish.static_index import StaticIndex
from gpuwheel.wheels.publish.versions import check_versions, tag_matches_version
from gpuwheel.wheels.receipts.evidence import Evidence, gather_evidence
from gpuwheel.wheels.receipts.folder import FOLDER_NAME


def publish(config: Config, options: PublishOptions) -> PublishReport:
    """Check the release that the current tag or branch asks for, and send it to every destination if all is well."""
    ref = find_ref(config, options.tag)
    refuse_pull_requests(config, ref)
    settings = release_settings(config, options)

    tags = _release_tags(ref, config, settings)
    rolling = None
    if ref.is_default_branch and not tags and not options.trial_only:
        rolling = settings.rolling
    if not (tags or rolling):
        return _nothing_to_publish(ref, settings, is_error=bool(options.tag) or not in_actions())
    if rolling and is_behind(config, ref, rolling):
        return PublishReport("skipped", f"{rolling} already has a later commit", commit=ref.commit)

    packages = config.packages
    if tags:
        packages = packages_of_tag(tags[0], settings, config.packages)
    found = collect(config, options.folder, packages, needs_sdists=in_actions())
    tag = _choose_tag(tags, found, settings)
    evidence = _check_receipts(found, options.folder, ref, is_rolling=bool(rolling))
    found.untested_gpus = evidence.untested_gpus

    if tag:
        destinations = _destinations_of_tag(found, settings, tag, ref)
    else:
        assert rolling is not None
        destinations = [GithubDestination(found, rolling, ref.commit, is_rolling=True)]

    receipt_problems, receipt_notes = _receipt_problems_and_notes(evidence, options, config)
    problems = [*found.problems, *check_versions(found.files, tag, settings), *receipt_problems]
    for destination in destinations:
        problems += destination.check()
    if options.trial_only:
        destinations = [destination for destination in destinations if destination.kind == "trial-index"]

    reason = "" if problems else _reason_not_to_send(options)
    if not (problems or reason):
        problems = _send(destinations)

    notes = [*found.notes, *receipt_notes]
    for destination in destinations:
        notes += destination.notes
    return PublishReport(
        conclusion=_conclusion(problems, reason),
        reason=reason,
        tag=tag or rolling,
        commit=ref.commit,
        files=found.files,
        destinations=destinations,
        problems=problems,
        unproven=evidence.missing,
        untested_gpus=evidence.untested_gpus,
        notes=notes,
    )


def _choose_tag(tags: Sequence[str], found: FileSet, settings: ReleaseSettings) -> str | None:
    """Return the tag that names the files' version, or else the first. A commit may also have a candidate's tag."""
    for tag in tags:
        if tag_matches_version(tag, found.files, settings):
            return tag
    return tags[0] if tags else None


def _conclusion(problems: Sequence[GpuwheelError], reason_not_to_send: str) -> Conclusion:
    if problems:
        return "failure"
    return "planned" if reason_not_to_send else "success"


def _check_receipts(found: FileSet, folder: Path, ref: Ref, *, is_rolling: bool) -> Evidence:
    """Find out which of the builds and tests that a release requires have a record of success in `folder`.

    A push to a branch requires only the tests that are planned for pushes. A rolling pre-release requires no GPU test
    if the project has no GPU runners.
    """
    sdists = [file.path for file in found.files if file.cell is None]
    is_push_to_branch = os.environ.get("GITHUB_EVENT_NAME") == "push" and not ref.tags
    plan = in_tier(found.plan, "push" if is_push_to_branch else "all")
    if is_rolling and plan.config.table.workflow.gpu_runners is False:
        plan = plan.without_gpu_tests()
    return gather_evidence(plan, found.wheels, sdists, folder, ref.commit)


def _receipt_problems_and_notes(
    evidence: Evidence, options: PublishOptions, config: Config
) -> tuple[list[GpuwheelError], list[str]]:
    """Return what in the receipts stops the release, and what is only worth a note."""
    problems = list(evidence.refusals)
    notes = []
    if options.allow_dirty or is_rehearsal():
        notes += [f"{problem.where} {problem.message}." for problem in evidence.uncommitted]
    else:
        problems += evidence.uncommitted
    if evidence.missing:
        message = f"there is no receipt for {some_of(evidence.missing, 20)}"
        if options.require_receipts or config.table.require_receipts:
            remedy = (
                "Build what is missing, run each test with `gpuwheel test --only ID` on a machine that can, "
                f"and bring the receipts to {options.folder / FOLDER_NAME}."
            )
            problems.append(GpuwheelError(message, remedy=remedy))
        else:
            notes.append(f"{message}. Set require-receipts = true to refuse such a release.")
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
    """Report that a ref publishes nothing, and say which would. With `is_error`, raises InputError instead."""
    wanted = []
    if settings.publishes_tags:
        wanted.append("a tag of the form " + " or ".join(dict.fromkeys([settings.tag, *settings.tags.values()])))
    if settings.rolling:
        wanted.append("the default branch")
    reason = f"{ref} publishes nothing; only {' or '.join(wanted)} does"
    if is_error:
        raise InputError(reason, remedy="Check out what is to be published, or name the release with --tag.")
    return PublishReport("skipped", reason, commit=ref.commit)


def _destinations_of_tag(found: FileSet, settings: ReleaseSettings, tag: str, ref: Ref) -> list[Destination]:
    """Return the destinations of a tagged release, in the order in which they get it.

    The trial index comes first. The static index comes last, since its links may lead to the GitHub release.
    """
    index = Index(found, settings) if settings.index else None
    static_index = StaticIndex(found, settings, tag) if settings.static_index else None

    destinations: list[Destination] = []
    if settings.trial_index:
        files = index.files if index else found.files
        destinations.append(TrialIndex(replace(found, files=list(files)), settings))
    if index:
        destinations.append(index)
    if settings.github:
        version = version_in(tag, tag_form(found.packages[0], settings))
        is_prerelease = bool(version and version.is_prerelease)
        others = [other for other in (index, static_index) if other]
        destinations.append(GithubDestination(found, tag, ref.commit, is_prerelease=is_prerelease, others=others))
    if static_index:
        destinations.append(static_index)
    return destinations


def _reason_not_to_send(options: PublishOptions) -> str:
    """Say why a release without problems is only checked, or return "" if it is to be sent."""
    if options.dry_run:
        return "this is a dry run"
    if is_rehearsal():
        return "a job of `gpuwheel run` publishes only if GPUWHEEL_ALLOW_PUBLISH is true"
    return ""


def _send(destinations: Sequence[Destination]) -> list[GpuwheelError]:
    """Survey every destination, then send to each in turn, and return the problems.

    It stops at the first failure: a release page must not announce what the index lacks.
    """
    try:
        problems: list[GpuwheelError] = []
        for destination in destinations:
            problems += destination.survey()
        if problems:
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
