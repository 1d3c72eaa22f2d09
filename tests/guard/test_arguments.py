import json
import random
import urllib.request

import jsonschema
import pytest

from interp import Call, Tool
from interp.guard import Broker

NUMBER = {"properties": {"n": {"type": "number", "minimum": 0, "maximum": 9}}}
INTEGER = {"properties": {"n": {"type": "integer"}}}
DRAFT_7 = {"$schema": jsonschema.Draft7Validator.META_SCHEMA["$id"]}
VALUES = [None, True, False, 0, 1, -3, 2.0, 2.5, "", "1", "abc", [], [1], ["a", 2], {}, {"a": 1}]


def decide(schema, arguments):
    broker, seen = Broker(), []
    broker.register(lambda **given: seen.append(given), tool=Tool("t", "", schema))
    [decision] = broker.run(Call("t", arguments), offered=["t"])
    assert seen == ([arguments] if decision.ok else [])
    return decision


@pytest.mark.parametrize(
    ("schema", "arguments", "words"),
    [
        (INTEGER, {"n": True}, "n: True is not of type 'integer'"),
        (INTEGER, {"n": "3"}, "n: '3' is not"),
        (INTEGER, {"n": 1, "force": True}, "'force' was unexpected"),
        (INTEGER | DRAFT_7, {"force": True}, "Unknown arguments"),
        (INTEGER | {"required": ["n"]}, {}, "'n' is a required"),
        (NUMBER, {"n": float("nan")}, "n: must be JSON"),
        ({"properties": {"n": {}}}, {"n": [{"x": float("inf")}]}, "n: must be JSON"),
        ({"properties": {"n": {}}}, {"n": {1}}, "n: must be JSON"),
        ({"properties": {"n": {}}}, {"n": json.loads("[" * 200 + "]" * 200)}, "nested"),
        (INTEGER, {"n": "x" * 100_000}, "is not of type"),
        ({"properties": {"n": {"items": False}}}, {"n": [1]}, "n: "),
        ({"properties": {"n": {"items": {"type": "null"}}}}, {"n": [1] * 50}, "and 45 more"),
    ],
)
def test_bad_arguments_are_named_briefly(schema, arguments, words):
    decision = decide(schema, arguments)
    assert decision.status == "invalid_arguments"
    assert words in decision.content and len(decision.content) < 500


@pytest.mark.parametrize(
    "schema",
    [
        {"additionalProperties": True},
        {"additionalProperties": {"type": "integer"}},
        {"unevaluatedProperties": True},
        {"patternProperties": {"^n": {}}},
        {"required": ["n"]},
        {"allOf": [INTEGER]},
        {"$ref": "#/$defs/all", "$defs": {"all": INTEGER}},
        {"$ref": "#/definitions/all", "definitions": {"all": INTEGER}} | DRAFT_7,
    ],
)
def test_every_way_to_declare_an_argument_counts(schema):
    assert decide(schema, {"n": 1}).status == "ran"


def test_a_reference_outside_the_schema_blocks_and_is_never_fetched(tmp_path, monkeypatch):
    target, fetched = tmp_path / "anything.json", []
    target.write_text("{}")
    monkeypatch.setattr(urllib.request, "urlopen", lambda *request, **_: fetched.append(request))
    for reference in (target.as_uri(), "#/$defs/missing", "#/properties/n"):
        assert decide({"properties": {"n": {"$ref": reference}}}, {"n": 1}).status == "broker_error"
    assert not fetched


def random_schema(rng, depth=2):
    kinds = ["null", "boolean", "integer", "number", "string", "array", "object"]
    choices = [
        dict,
        lambda: {"type": rng.sample(kinds, rng.randint(1, 5))},
        lambda: {"enum": rng.sample(VALUES, 8)},
        lambda: {"minimum": rng.randint(-1, 2), "maxLength": rng.randint(0, 3)},
        lambda: {"items": random_schema(rng, depth - 1)},
        lambda: {"properties": {"a": random_schema(rng, depth - 1)}, "required": ["a"]},
        lambda: {rng.choice(["anyOf", "oneOf"]): [random_schema(rng, depth - 1) for _ in "ab"]},
    ]
    return rng.choice(choices if depth else choices[:4])()


@pytest.mark.parametrize("seed", range(4))
def test_a_call_runs_exactly_when_jsonschema_accepts_it(seed):
    rng, accepted = random.Random(seed), []
    for _ in range(40):
        properties = {name: random_schema(rng) for name in "abc"}
        schema = {"properties": properties, "required": rng.sample("abc", rng.randint(0, 1))}
        if rng.random() < 0.3:
            schema["additionalProperties"] = random_schema(rng)
        oracle = jsonschema.Draft202012Validator({"additionalProperties": False} | schema)
        broker = Broker()
        broker.register(dict, tool=Tool("t", "", schema))
        for _ in range(25):
            arguments = {name: rng.choice(VALUES) for name in rng.sample("abcd", rng.randint(0, 3))}
            call = {"name": "t", "arguments": json.dumps(arguments)}
            [decision] = broker.run({"role": "assistant", "tool_calls": [call]}, offered=["t"])
            accepted.append(oracle.is_valid(arguments))
            expected = ("ran", arguments) if accepted[-1] else ("invalid_arguments", None)
            assert (decision.status, decision.value) == expected, (schema, arguments)
    assert 100 < sum(accepted) < 900
