import pytest

from satzoo.utils.errors import InputError
from satzoo.utils.yaml_parser import parse_yaml


def create_nested_aliases(template, level_count=30, alias_count=9):
    """Return YAML in which each level is `template` filled with `alias_count` aliases of the previous one."""
    lines = ["a0: &a0 {key: value}"]
    for level in range(1, level_count):
        lines.append(f"a{level}: &a{level} " + template % ", ".join([f"*a{level - 1}"] * alias_count))
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param(create_nested_aliases("[%s]"), "aliases expand", id="sequences"),
        pytest.param(create_nested_aliases("{<<: [%s]}"), "aliases expand", id="merge_keys"),
        pytest.param(create_nested_aliases("{? [%s] : 1}"), "aliases expand", id="complex_keys"),
        pytest.param(f"a: &a {'x' * 10_000}\nb: [{'*a, ' * 300}]", "aliases expand", id="long_scalar"),
        pytest.param(create_nested_aliases("[%s]", 100, 1), "levels deep", id="depth"),
        pytest.param("a: &a [*a]", "inside its own anchor", id="cycle"),
        pytest.param("a: &a {<<: *a}", "inside its own anchor", id="merge_cycle"),
        pytest.param("a: 1\na: 2", "'a' is set twice", id="duplicate_key"),
    ],
)
def test_parse_yaml_with_invalid_structure_names_line_and_cause(text, message):
    with pytest.raises(InputError, match=rf"settings\.yaml, line \d+: .*{message}"):
        parse_yaml(text, "settings.yaml")


def test_parse_yaml_with_anchors_and_merge_keys_expands_them():
    text = """
    base: &base {size: 1, rate: 2e-4}
    nested: {large: &large {<<: *base, size: 2}}
    derived: {<<: [*large, *base], seed: 3}
    copies: [*base, *base]
    """
    base = {"size": 1, "rate": 0.0002}
    assert parse_yaml(text, "settings.yaml") == {
        "base": base,
        "nested": {"large": base | {"size": 2}},
        "derived": base | {"size": 2, "seed": 3},
        "copies": [base, base],
    }
