"""Google's own description of its storage API, and checks against it."""

import json
import os
import re
from pathlib import Path
from typing import Any

SDKS = Path(os.environ["KUBEBOOT_LAB_TOOLS"], "cloud-sdks")
API = json.loads((SDKS / "googleapiclient/discovery_cache/documents/storage.v1.json").read_text())
PYTHON_TYPES = {"array": list, "boolean": bool, "integer": int, "object": dict, "string": str}
# Google asks that all other characters of a name be encoded.
SEGMENT = r"[\w.~%-]+"


class Mistake(Exception):
    """Something that the description does not allow."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise Mistake(complaint)


def method_of(verb: str, path: str, query: dict[str, str]) -> tuple[Any, dict[str, str]]:
    """The method on objects that a request calls, and the parameters in its path, still encoded."""
    for method in API["resources"]["objects"]["methods"].values():
        template = f"/{API['servicePath']}{method['path']}"
        if "uploadType" in query:
            template = method.get("mediaUpload", {}).get("protocols", {}).get("simple", {}).get("path", "")
        elif query.get("alt") == "media":
            template = f"/download{template}" if method.get("useMediaDownloadService") else ""
        match = re.fullmatch(template.replace("{", "(?P<").replace("}", f">{SEGMENT})"), path)
        if match and method["httpMethod"] == verb:
            check_query(method, query)
            return method, match.groupdict()
    raise Mistake("there is no such method")


def check_query(method: Any, query: dict[str, str]) -> None:
    known = API["parameters"] | method["parameters"]
    for name, value in query.items():
        require(known.get(name, {}).get("location") == "query", f"there is no parameter {name}")
        require(value in known[name].get("enum", [value]), f"{name} may not be {value}")
        require("int" not in known[name].get("format", "") or value.isdigit(), f"{name} is no number")


def check_reply(value: Any, schema: Any) -> None:
    if "$ref" in schema:
        schema = API["schemas"][schema["$ref"]]
    require(isinstance(value, PYTHON_TYPES[schema["type"]]), f"{value!r} is no {schema['type']}")
    for item in value if schema["type"] == "array" else []:
        check_reply(item, schema["items"])
    for name, field in value.items() if "properties" in schema else []:
        require(name in schema["properties"], f"{schema.get('id')} has no field {name}")
        check_reply(field, schema["properties"][name])


def select(value: dict[str, Any], fields: str, schema: str) -> dict[str, Any]:
    """The part of a reply that `fields` asks for, as in `kind,items(name,size)`."""
    properties, selected = API["schemas"][schema]["properties"], {}
    for name, inner in re.findall(r"(\w+)(?:\(([^)]*)\))?", fields):
        require(name in properties, f"{schema} has no field {name}")
        if name in value and inner:
            selected[name] = [select(item, inner, properties[name]["items"]["$ref"]) for item in value[name]]
        elif name in value:
            selected[name] = value[name]
    return selected
