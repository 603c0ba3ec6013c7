"""A YAML parser that rejects duplicate keys and bounds the expansion of aliases."""

import re
from typing import Any, NamedTuple

import yaml

from satzoo.utils.errors import InputError

# An alias shares its target, but merge keys, validation and `repr` all traverse the expanded document.
# Sizes are in characters, plus NODE_SIZE for each node, so aliases can add at most 131,072 nodes.
MAX_ALIAS_EXPANSION = 2 << 20
NODE_SIZE = 16
MAX_DEPTH = 64


def parse_yaml(text: str | bytes, source: object) -> Any:
    """Return the value of the YAML document `text`, or raise an InputError that names `source`."""
    try:
        return yaml.load(text, _StrictLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source}{line}: {error.problem}.") from None
    except yaml.reader.ReaderError:
        raise InputError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source}: {error}.") from None


class _Expansion(NamedTuple):
    """The size and nesting depth that a node has after all aliases in it are expanded."""

    size: int
    depth: int


class _StrictLoader(yaml.SafeLoader):
    """Validates each node when it is composed, before any Python object is constructed."""

    def __init__(self, stream: str | bytes) -> None:
        super().__init__(stream)
        self._expansions: dict[yaml.Node, _Expansion] = {}
        self._total_alias_size = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        event = self.peek_event()
        node: Any = super().compose_node(parent, index)
        if isinstance(event, yaml.AliasEvent):
            self._count_alias(node, event)
            return node
        if isinstance(node, yaml.MappingNode):
            _validate_unique_keys(node)
        self._expansions[node] = self._measure_node(node)
        if self._expansions[node].depth > MAX_DEPTH:
            raise _create_error(f"values are nested more than {MAX_DEPTH} levels deep", node)
        return node

    def _count_alias(self, target: yaml.Node, alias: yaml.AliasEvent) -> None:
        if target not in self._expansions:
            raise _create_error(f"the alias *{alias.anchor} is inside its own anchor. Remove it", alias)
        self._total_alias_size += self._expansions[target].size
        if self._total_alias_size > MAX_ALIAS_EXPANSION:
            problem = f"aliases expand to more than {MAX_ALIAS_EXPANSION >> 20} MiB. Use fewer nested aliases"
            raise _create_error(problem, alias)

    def _measure_node(self, node: yaml.Node) -> _Expansion:
        if isinstance(node, yaml.ScalarNode):
            return _Expansion(NODE_SIZE + len(node.value), 0)
        is_mapping = isinstance(node, yaml.MappingNode)
        children = [child for pair in node.value for child in pair] if is_mapping else node.value
        expansions = [self._expansions[child] for child in children]
        return _Expansion(
            NODE_SIZE + sum(expansion.size for expansion in expansions),
            1 + max((expansion.depth for expansion in expansions), default=0),
        )


def _validate_unique_keys(node: yaml.MappingNode) -> None:
    """Reject a repeated key, for which PyYAML would keep the last value. Merged keys may be overridden."""
    key_names = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in key_names:
                raise _create_error(f"{key.value!r} is set twice", key)
            key_names.add(key.value)


def _create_error(problem: str, origin: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=origin.start_mark)


# YAML 1.1 parses 2e-4 as a string.
_StrictLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)
