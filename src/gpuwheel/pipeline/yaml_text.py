"""Writes a workflow as people would: block style, named anchors, and a blank line between its parts."""

import re
from typing import Any

import yaml

# The commit to which each action is pinned, and the version that this commit is.
PINS = {
    "actions/checkout": ("3d3c42e5aac5ba805825da76410c181273ba90b1", "v7.0.1"),
    "actions/upload-artifact": ("bbbca2ddaa5d8feaa63e36b76fdaad77386f024f", "v7.0.0"),
    "actions/download-artifact": ("3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c", "v8.0.1"),
    "actions/cache": ("27d5ce7f107fe9357f9df03efb73ab90386fccae", "v5.0.5"),
    "actions/deploy-pages": ("cd2ce8fcbc39b97be8ca5fce6e763baed58fa128", "v5.0.0"),
    "astral-sh/setup-uv": ("20cfd1bf945f4377ade1205e4dbc17946fc9a30d", "v10.0.1"),
}


class AnchoredMapping(dict[str, Any]):
    """A mapping that is written once with a YAML anchor, and as an alias wherever else the same object is used."""

    def __init__(self, anchor: str, content: dict[str, Any]) -> None:
        super().__init__(content)
        self.anchor = anchor


class ShellScript(str):
    """Lines of shell, which are written as a block."""


def pinned(action: str) -> str:
    """Return the value of `uses` for an action, pinned to its commit."""
    repository = action.removesuffix("/save").removesuffix("/restore")
    commit, _ = PINS[repository]
    return f"{action}@{commit}"


def literal(text: str) -> str:
    """Escape a user's text so that GitHub does not read any of it as an expression."""
    return text.replace("${{", "${{ '${{' }}")


def to_yaml(document: dict[str, Any]) -> str:
    """Return a workflow as YAML, with each pinned action's version in a comment."""
    text = yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=10_000, allow_unicode=True)
    for commit, version in PINS.values():
        text = re.sub(f"(?m)(uses: \\S+@{commit})$", rf"\1 # {version}", text)
    text = text.replace("\n'on':", "\non:", 1)  # PyYAML quotes this key, which is a boolean in YAML 1.1.

    # A blank line goes before each top-level key, and between the jobs.
    head, _, jobs = text.partition("\njobs:\n")
    head = re.sub(r"\n(?=\w)", "\n\n", head)
    jobs = re.sub(r"\n(?=  \w)", "\n\n", jobs)
    return f"{head}\n\njobs:\n{jobs}"


class _Dumper(yaml.SafeDumper):
    """A YAML dumper that indents lists, writes tuples on one line, and gives anchors only to `AnchoredMapping`."""

    def ignore_aliases(self, data: object) -> bool:
        return not isinstance(data, AnchoredMapping)

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def generate_anchor(self, node: yaml.Node) -> str:
        return str(vars(node)["anchor"])

    def _represent_anchored(self, data: AnchoredMapping) -> yaml.Node:
        """Represent a mapping, and leave its anchor's name on the node for `generate_anchor`."""
        node = self.represent_dict(data)
        vars(node)["anchor"] = data.anchor
        return node

    def _represent_tuple(self, data: tuple[str, ...]) -> yaml.Node:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=True)

    def _represent_none(self, _data: None) -> yaml.Node:
        return self.represent_scalar("tag:yaml.org,2002:null", "")

    def _represent_script(self, data: ShellScript) -> yaml.Node:
        return self.represent_scalar("tag:yaml.org,2002:str", str(data), style="|")

    def _represent_text(self, data: str) -> yaml.Node:
        """Represent a string, in quotes if it has several lines or starts like a number.

        YAML 1.2, which GitHub reads, has more ways of writing a number than PyYAML knows.
        """
        needs_quotes = "\n" in data or re.match(r"[-+.]?\d", data)
        return self.represent_scalar("tag:yaml.org,2002:str", data, style='"' if needs_quotes else None)


_Dumper.add_representer(AnchoredMapping, _Dumper._represent_anchored)
_Dumper.add_representer(ShellScript, _Dumper._represent_script)
_Dumper.add_representer(tuple, _Dumper._represent_tuple)
_Dumper.add_representer(type(None), _Dumper._represent_none)
_Dumper.add_representer(str, _Dumper._represent_text)
