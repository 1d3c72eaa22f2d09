"""Whether a call's arguments fit a tool's JSON Schema."""

import json
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry

from interp.chat.readers import limits
from interp.chat.record import Tool
from interp.errors import InputError
from interp.guard.decision import Blocked, shortened

_MAX_PROBLEMS = 5
_find_undeclared = Draft202012Validator.VALIDATORS["unevaluatedProperties"]


class Schema:
    """A tool's parameters, checked once and copied, so that later edits change nothing."""

    def __init__(self, tool: Tool) -> None:
        self.parameters = deepcopy(tool.parameters)
        try:
            if not isinstance(self.parameters, dict):
                raise SchemaError("it must be an object")
            if not isinstance(self.parameters.get("$schema", ""), str):
                raise SchemaError("$schema must be text")
            dialect = validator_for(self.parameters, default=Draft202012Validator)
            dialect.check_schema(self.parameters)
        except SchemaError as error:
            raise InputError(
                f"the schema of tool {tool.name!r} is invalid: {shortened(error.message)}"
            ) from None
        # Without a registry of its own, jsonschema would download a remote `$ref`.
        self._validator = dialect(self.parameters, registry=Registry())

    def check(self, arguments: dict[str, Any]) -> None:
        errors = [best_match([error]) for error in self._validator.iter_errors(arguments)]
        problems = [problem(error.absolute_path, error.message) for error in errors]
        if problems := problems or self._unknown(arguments):
            raise invalid(problems)

    def _unknown(self, arguments: dict[str, Any]) -> list[str]:
        """JSON Schema allows undeclared names, but in a call they are the model's invention."""
        required = dict.fromkeys(self.parameters.get("required", ()), True)
        declared = {"properties": required | self.parameters.get("properties", {})}
        errors = _find_undeclared(self._validator, False, arguments, self.parameters | declared)
        return [
            shortened(error.message.replace("Unevaluated properties", "Unknown arguments", 1))
            for error in errors
        ]


def as_json(arguments: dict[str, Any]) -> dict[str, Any]:
    """A private copy. NaN is refused here, since it passes every `minimum` and `maximum`."""
    try:
        limits.check(arguments)
    except InputError as error:
        raise invalid([str(error)]) from None
    copy = {}
    for name, value in arguments.items():
        try:
            copy[name] = json.loads(json.dumps(value, allow_nan=False))
            is_json = isinstance(name, str) and copy[name] == value
        except (TypeError, ValueError):
            is_json = False
        if not is_json:
            raise invalid([problem([name], "must be JSON data, with no NaN or infinity")])
    return copy


def problem(path: Iterable[Any], text: str) -> str:
    place = ".".join(map(str, path))
    return shortened(f"{place}: {text}" if place else text)


def invalid(problems: list[str]) -> Blocked:
    shown = problems[:_MAX_PROBLEMS]
    if len(problems) > len(shown):
        shown.append(f"and {len(problems) - len(shown)} more")
    return Blocked("invalid_arguments", f"Fix the arguments and call again: {'; '.join(shown)}.")
