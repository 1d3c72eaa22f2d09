"""Parameter lists that are not quite JSON Schema: BFCL's, xLAM's and OpenAPI's."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from interp.chat.normalise import as_list, as_tool, decoded
from interp.chat.record import Tool
from interp.errors import InputError

_TYPES = {
    name: kind
    for kind, names in {
        "string": "string str char",
        "integer": "integer int long",
        "number": "number float double",
        "boolean": "boolean bool",
        "array": "array list tuple set arraylist",
        "object": "object dict hashmap",
        "null": "null",
    }.items()
    for name in names.split()
}
_GENERIC = re.compile(r"(\w+)\[(.*)\]")
_MAX_REFERENCES = 10_000


def with_json_schema(value: Any) -> Tool:
    """A tool whose types may be Python's, and whose parameters may be a flat map."""
    tool = as_tool(value)
    schema = tool.parameters
    is_flat = all(isinstance(item, Mapping) for item in schema.values()) and (
        set(schema) != {"properties"} or isinstance(schema["properties"].get("type"), str)
    )
    if is_flat and not any(str(key).startswith("$") for key in schema):
        schema = _from_flat(schema)
    return replace(tool, parameters=_retyped(schema))


def _from_flat(parameters: Mapping[str, Any]) -> dict[str, Any]:
    properties, required = {}, []
    for name, given in parameters.items():
        properties[name] = spec = dict(given)
        optional = "default" in spec
        if isinstance(kind := spec.get("type"), str):
            optional |= "optional" in kind.lower() or "default" in kind
            spec["type"] = re.split(r", ?(?:optional|default)", kind)[0]
        stated = spec.pop("required") if isinstance(spec.get("required"), bool) else not optional
        required += [name] * stated
    return {"type": "object", "properties": properties, "required": required}


def _retyped(schema: Any) -> Any:
    if not isinstance(schema, Mapping):
        return schema
    result = dict(schema)
    if isinstance(kind := result.get("type"), str):
        typed = _type(kind)
        result = typed | {key: item for key, item in result.items() if key != "type"}
        result = {key: result[key] for key in (*schema, *typed) if key in result}
    if isinstance(result.get("properties"), Mapping):
        result["properties"] = {key: _retyped(item) for key, item in result["properties"].items()}
    if "items" in result:
        result["items"] = _retyped(result["items"])
    return result


def _type(name: str) -> dict[str, Any]:
    if (word := name.strip().lower()) in _TYPES:
        return {"type": _TYPES[word]}
    if word == "any":
        return {}
    if len(word) < 200 and (generic := _GENERIC.fullmatch(name.strip())):
        outer, inner = generic[1].lower(), generic[2]
        if outer == "optional":
            return _type(inner)
        if outer in ("list", "set"):
            return {"type": "array", "items": _type(inner)}
        if outer in _TYPES:
            return {"type": _TYPES[outer], "x-python-type": name}
    return {"x-python-type": name}


def openapi_tools(document: Any, names: Any = None) -> list[Tool]:
    """A tool for each operation. `names` may map a tool's name to its `[path, method]`."""
    document = decoded(document)
    if not isinstance(document, Mapping) or not isinstance(document.get("paths"), Mapping):
        raise InputError("expected an OpenAPI document, as JSON, with 'paths'")
    given = {str(where): name for name, where in mapping(names).items()}
    follow, tools = _References(document), []
    for path, item in document["paths"].items():
        for method, operation in mapping(item).items():
            if method not in ("get", "post", "put", "patch", "delete", "head", "options"):
                continue
            operation = mapping(operation)
            made_up = "_".join([*re.findall(r"[\w-]+", path), method])
            name = given.get(str([path, method])) or operation.get("operationId") or made_up
            about = [operation.get("summary"), operation.get("description")]
            description = "\n".join(dict.fromkeys(map(str, filter(None, about))))
            listed = [
                p for o in (item, operation) for p in as_list(o.get("parameters"), "parameters")
            ]
            schema = _operation_schema(follow(listed), follow(operation.get("requestBody")))
            tools.append(as_tool({"name": name, "description": description, "parameters": schema}))
    return tools


def _operation_schema(parameters: list[Any], body: Any) -> dict[str, Any]:
    properties: dict[str, Any] = {}
    required = []
    for parameter in map(mapping, parameters):
        if not isinstance(name := parameter.get("name"), str):
            raise InputError(f"an OpenAPI parameter has no name: {parameter!r:.80}")
        beside = {k: parameter[k] for k in ("type", "enum", "description") if parameter.get(k)}
        properties[name] = {**mapping(parameter.get("schema")), **beside}
        required += [name] * bool(parameter.get("required"))
    content = mapping(mapping(body).get("content"))
    schema = mapping(mapping(next(iter(content.values()), None)).get("schema"))
    if isinstance(schema.get("properties"), Mapping):
        properties.update(schema["properties"])
        if isinstance(schema.get("required"), list):
            required += map(str, schema["required"])
    elif schema:
        properties["body"] = schema
    return {"type": "object", "properties": properties, "required": list(dict.fromkeys(required))}


class _References:
    """Writes out `$ref`s. One that is circular, or leads nowhere, stays as it is."""

    def __init__(self, document: Mapping[str, Any]) -> None:
        self._document, self._followed = document, 0

    def __call__(self, value: Any, within: tuple[str, ...] = ()) -> Any:
        if isinstance(value, list):
            return [self(item, within) for item in value]
        if not isinstance(value, Mapping):
            return value
        if isinstance(reference := value.get("$ref"), str) and reference not in within:
            target: Any = self._document
            for step in reference.split("/")[1:]:
                target = mapping(target).get(step)
            self._followed += 1
            if self._followed > _MAX_REFERENCES:
                raise InputError(f"the API has over the limit of {_MAX_REFERENCES:,} references")
            if reference.startswith("#/") and target is not None:
                return self(target, (*within, reference))
        return {key: self(item, within) for key, item in value.items()}


def mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}
