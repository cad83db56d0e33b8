"""Writes a workflow as people would: block style, named anchors, and a blank line between its parts."""

import re
from typing import Any

import yaml

PINS = {
    "actions/checkout": ("3d3c42e5aac5ba805825da76410c181273ba90b1", "v7.0.1"),
    "actions/upload-artifact": ("bbbca2ddaa5d8feaa63e36b76fdaad77386f024f", "v7.0.0"),
    "actions/download-artifact": ("3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c", "v8.0.1"),
    "actions/cache": ("27d5ce7f107fe9357f9df03efb73ab90386fccae", "v5.0.5"),
    "actions/deploy-pages": ("cd2ce8fcbc39b97be8ca5fce6e763baed58fa128", "v5.0.0"),
    "astral-sh/setup-uv": ("20cfd1bf945f4377ade1205e4dbc17946fc9a30d", "v10.0.1"),
}


class AnchoredMapping(dict[str, Any]):
    """A mapping that is written once, and named wherever else it is used."""

    def __init__(self, anchor: str, content: dict[str, Any]) -> None:
        super().__init__(content)
        self.anchor = anchor


class ShellScript(str):
    """Lines of shell, which are written as a block."""


def pinned(action: str) -> str:
    return f"{action}@{PINS[action.removesuffix('/save').removesuffix('/restore')][0]}"


def literal(text: str) -> str:
    """Keep a user's text from being read as an expression."""
    return text.replace("${{", "${{ '${{' }}")


def to_yaml(document: dict[str, Any]) -> str:
    text = yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=10_000, allow_unicode=True)
    for commit, version in PINS.values():
        text = re.sub(f"(?m)(uses: \\S+@{commit})$", rf"\1 # {version}", text)
    head, _, jobs = text.replace("\n'on':", "\non:", 1).partition("\njobs:\n")
    return re.sub(r"\n(?=\w)", "\n\n", head) + "\n\njobs:\n" + re.sub(r"\n(?=  \w)", "\n\n", jobs)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return not isinstance(data, AnchoredMapping)

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def generate_anchor(self, node: yaml.Node) -> str:
        return str(vars(node)["anchor"])

    def _shared(self, data: AnchoredMapping) -> yaml.Node:
        node = self.represent_dict(data)
        vars(node)["anchor"] = data.anchor
        return node

    def _tuple(self, data: tuple[str, ...]) -> yaml.Node:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=True)

    def _nothing(self, _data: None) -> yaml.Node:
        return self.represent_scalar("tag:yaml.org,2002:null", "")

    def _script(self, data: ShellScript) -> yaml.Node:
        return self.represent_scalar("tag:yaml.org,2002:str", str(data), style="|")

    def _text(self, data: str) -> yaml.Node:
        """YAML 1.2, which GitHub reads, has more ways of writing a number than this library knows."""
        needs_quotes = "\n" in data or re.match(r"[-+.]?\d", data)
        return self.represent_scalar("tag:yaml.org,2002:str", data, style='"' if needs_quotes else None)


_Dumper.add_representer(AnchoredMapping, _Dumper._shared)
_Dumper.add_representer(ShellScript, _Dumper._script)
_Dumper.add_representer(tuple, _Dumper._tuple)
_Dumper.add_representer(type(None), _Dumper._nothing)
_Dumper.add_representer(str, _Dumper._text)
