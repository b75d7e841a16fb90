"""Reads YAML with every value as it was typed. A setting's own type then decides what it means.

YAML's guesses would turn the language `NO` into false, and the version `1.10` into 1.1.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from codeprint.errors import UserError, unknown
from codeprint.storage import Location

_RESOLVED = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag in _RESOLVED]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """PyYAML would let the later of two equal keys win."""
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    line = key.start_mark.line + 1
                    raise yaml.YAMLError(f"line {line} gives {key.value!r} a second time.")
                seen.add(key.value)
        return node


def parse_yaml(text: str) -> Any:
    """Mappings and lists, with text or None at the leaves."""
    return yaml.load(text, _Loader)


def find_yaml(what: str, name: str, shipped: Path) -> Location:
    """The shipped file called `name`, or else the user's own."""
    known = {file.stem: file for file in shipped.glob("*.yaml")}
    file = Location.of(known.get(name, name))
    if not file.is_file():
        raise unknown(f"{what} or file", name, known)
    return file


def read_yaml(file: Location) -> dict[str, Any]:
    try:
        tree = parse_yaml(file.read_text())
    except (yaml.YAMLError, UnicodeError) as error:
        raise UserError(f"{file} is not valid YAML: {error}") from error
    if not isinstance(tree, dict):
        raise UserError(f"{file} must hold a mapping of settings.")
    paths = list(_dotted_paths(tree))
    for path in paths:
        if paths.count(path) > 1:  # Once as `train.lr`, say, and once as `lr` under `train`.
            raise UserError(f"{file} gives {path} twice.")
    return tree


def _dotted_paths(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[str]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _dotted_paths(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}"
