"""Runs many cases of built-in actions as the jobs of one workflow, which takes less time than a run for each."""

import json


def uses(action, inputs=None):
    """Return a step whose outputs are those of `steps.it`."""
    return {"id": "it", "uses": action, "with": inputs or {}}


def before(action, inputs=None):
    return {"uses": action, "with": inputs or {}}


def show(words):
    """Return a step that prints some words of shell, for `Results.shown`."""
    return {"run": f"echo got {words}"}


def output(name):
    return show(f"'<${{{{ steps.it.outputs.{name} }}}}>'")


class Results:
    def __init__(self, repo, cases, *arguments, head="on: push", **options):
        """`cases` has the steps of each job under its name."""
        jobs = [f"{name}: {json.dumps({'runs-on': 'linux', 'steps': steps})}" for name, steps in cases.items()]
        repo.workflow("\n".join(jobs), head)
        self.run = repo.run(*arguments, **options)

    def shown(self, name):
        start = f"[{name}] got "
        lines = [line.removeprefix(start) for line in self.run.err.splitlines() if line.startswith(start)]
        assert self.run.conclusions[name] == "success", self.messages(name, "error")
        return "\n".join(lines)

    def messages(self, name, level):
        annotations = self.run.json["annotations"]
        return "\n".join(each["message"] for each in annotations if (each["job"], each["level"]) == (name, level))
