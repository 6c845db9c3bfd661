"""Holds every request and reply on standard input to Google's discovery document for the Compute API."""

import json
import re
import sys
from typing import Any

from googleapiclient.discovery_cache import get_static_doc

DOCUMENT = json.loads(get_static_doc("compute", "v1"))
METHODS = [method for resource in DOCUMENT["resources"].values() for method in resource["methods"].values()]
TYPES = {"string": str, "integer": int, "boolean": bool, "object": dict, "array": list}


def validate(value: Any, schema: dict[str, Any], where: str) -> None:
    schema = DOCUMENT["schemas"].get(schema.get("$ref"), schema)
    assert type(value) is TYPES[schema["type"]], f"{where} is no {schema['type']}"
    assert value in schema.get("enum", [value]), f"{where} may not be {value}"
    if isinstance(value, list):
        for item in value:
            validate(item, schema["items"], f"{where}[]")
    elif isinstance(value, dict):
        for name, part in value.items():
            known = schema.get("properties", {}).get(name, schema.get("additionalProperties"))
            assert known, f"{where} has no field {name}"
            validate(part, known, f"{where}.{name}")
    elif isinstance(value, str) and schema.get("format") in ("int64", "uint64"):
        assert value.isdigit(), f"{where} is no number"


def method_of(exchange: dict[str, Any]) -> Any:
    for method in METHODS:
        pattern = DOCUMENT["basePath"] + re.sub(r"\{\+?(\w+)\}", r"(?P<\1>[^/]+)", method["path"])
        if method["httpMethod"] == exchange["method"] and (match := re.fullmatch(pattern, exchange["path"])):
            for name, value in match.groupdict().items():
                assert re.fullmatch(method["parameters"][name].get("pattern", ".+"), value), (name, value)
            return method
    raise AssertionError(f"no method is at {exchange['path']}")


seen = set()
for exchange in json.load(sys.stdin):
    method = method_of(exchange)
    seen.add(method["id"])
    unknown = exchange["params"].keys() - method["parameters"].keys() - DOCUMENT["parameters"].keys()
    # The document recommends `returnPartialSuccess` in words, and no longer lists it.
    unknown -= set(re.findall(r"`(\w+)` parameter", method["description"]))
    assert not unknown, f"{method['id']} takes no {unknown}"
    if exchange["body"]:
        validate(json.loads(exchange["body"]), method["request"], f"the request of {method['id']}")
    if exchange["status"] == 200:
        validate(json.loads(exchange["reply"]), method["response"], f"the reply of {method['id']}")
assert len(seen) >= 7, seen
