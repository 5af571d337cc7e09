"""Other people's JSON schemas for tool arguments, in forms that providers take."""

from typing import Any

_COMBINERS = ("anyOf", "oneOf", "allOf")
_MAX_DEPTH = 8


def fit_for_providers(schema: dict[str, Any]) -> dict[str, Any]:
    """An object at the top, with no alternatives there, and `items` on every array. The tool checks the rest."""
    top = {key: value for key, value in schema.items() if key not in (*_COMBINERS, "$schema", "$ref", "not", "enum")}
    properties = dict(top["properties"]) if isinstance(top.get("properties"), dict) else {}
    for branch in (schema, *(each for key in _COMBINERS for each in _branches(schema, key))):
        own = _resolved(branch, schema).get("properties")
        properties = (own if isinstance(own, dict) else {}) | properties
    required = top.pop("required", None)
    if required := [name for name in required if name in properties] if isinstance(required, list) else None:
        top["required"] = required
    fitted: dict[str, Any] = _with_items(top | {"type": "object", "properties": properties})
    return fitted


def _branches(node: dict[str, Any], combiner: str) -> list[Any]:
    return branches if isinstance(branches := node.get(combiner), list) else []


def _with_items(node: Any) -> Any:
    if isinstance(node, list):
        return [_with_items(each) for each in node]
    if not isinstance(node, dict):
        return node
    kind = node.get("type")
    is_array = kind == "array" or (isinstance(kind, list) and "array" in kind)
    return ({"items": {}} if is_array else {}) | {key: _with_items(value) for key, value in node.items()}


def plainest(node: Any, top: dict[str, Any] | None = None, depth: int = 0) -> dict[str, Any]:
    """Only types, descriptions, properties and items, which every server understands."""
    top = top or node
    node = _resolved(node, top)
    for key in _COMBINERS:
        branches = [_resolved(each, top) for each in _branches(node, key)]
        node = next((each for each in branches if each.get("type") != "null"), {}) | node
    kinds = node.get("type") or ("object" if "properties" in node else "string")
    kind = next((each for each in kinds if each != "null"), "string") if isinstance(kinds, list) else kinds
    plain = {"type": kind} | ({"description": node["description"]} if "description" in node else {})
    if kind == "object":
        properties = node.get("properties") or {} if depth < _MAX_DEPTH else {}
        plain["properties"] = {name: plainest(each, top, depth + 1) for name, each in properties.items()}
        if isinstance(node.get("required"), list):
            plain["required"] = [name for name in node["required"] if name in properties]
    elif kind == "array":
        plain["items"] = plainest(node.get("items") if depth < _MAX_DEPTH else {}, top, depth + 1)
    elif kind == "string" and node.get("enum") and all(isinstance(each, str) for each in node["enum"]):
        plain["enum"] = node["enum"]
    return plain


def _resolved(node: Any, top: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(node, dict):
        return {}
    target: Any = top
    if not isinstance(reference := node.get("$ref"), str):
        return node
    for step in reference.split("/")[1:]:
        target = target.get(step) if isinstance(target, dict) else None
    return (target if isinstance(target, dict) else {}) | {key: each for key, each in node.items() if key != "$ref"}
