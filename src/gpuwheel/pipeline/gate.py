"""The last job's verdict on all the others."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from gpuwheel.core.errors import InputError

Conclusion = Literal["success", "failure", "partial", "skipped"]
_PREFIX = "RESULT_OF_"


@dataclass(frozen=True)
class Verdict:
    conclusion: Conclusion
    jobs: dict[str, str]
    """What became of each."""
    reason: str = ""


def variable_of(job: str) -> str:
    return _PREFIX + job.upper().replace("-", "_")


def judge(env: Mapping[str, str]) -> Verdict:
    """Only a job that the plan left out may be skipped. `env` has the variables that the workflow sets."""
    if "PLAN_RESULT" not in env:
        raise InputError("this is the last job of the generated workflow", remedy="Use `gpuwheel run`.")
    if env["PLAN_RESULT"] != "success":
        return Verdict("failure", {"plan": env["PLAN_RESULT"]}, "nothing was planned")

    planned = env.get("GATED", "").split()
    named = [name.removeprefix(_PREFIX).lower().replace("_", "-") for name in sorted(env) if name.startswith(_PREFIX)]
    fates = {job: _fate(env.get(variable_of(job)), job in planned) for job in dict.fromkeys([*planned, *named])}
    jobs = {job: text for job, (_, text) in fates.items()}
    if bad := [job for job, (conclusion, _) in fates.items() if conclusion == "failure"]:
        return Verdict("failure", jobs, f"{', '.join(bad)} did not succeed")
    if absent := [job for job, (conclusion, _) in fates.items() if conclusion == "partial"]:
        return Verdict("partial", jobs, f"not all of {', '.join(absent)} ran here")
    if env.get("WITHHELD"):
        return Verdict("partial", jobs, env["WITHHELD"])
    return Verdict("skipped", jobs, env["SKIPPED"]) if env.get("SKIPPED") else Verdict("success", jobs)


def _fate(described: str | None, is_planned: bool) -> tuple[Conclusion, str]:
    if described is None:
        return "failure", "is not in the workflow; run `gpuwheel generate`"
    job = json.loads(described)
    result, not_run = job["result"], job.get("not-run", ())
    if result in ("failure", "cancelled"):
        return "failure", result
    if not_run:
        return "partial", f"{len(not_run)} not run"
    if result == "skipped":
        return ("failure", "skipped, although it was planned") if is_planned else ("skipped", "not planned")
    return "success", result
