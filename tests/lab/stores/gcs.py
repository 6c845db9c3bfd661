"""A strict front for the emulator of Google's storage.

It adds what that lacks: tokens, `ifGenerationMatch`, pages, retention and the size of chunks. Each request
and reply is held to Google's description, and what breaks it is added to /share/gcs-mistakes.

Of the buckets, `plain` is like Google's, `retained` keeps each object for ever, `forbidden` denies
everything, and `careless` ignores conditions.
"""

import json
import logging
import os
import re
import socket
import threading
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from werkzeug.serving import run_simple
from werkzeug.wrappers import Request, Response

from .description import Mistake, check_reply, method_of, require, select

LAB = Path(os.environ["LAB_DIR"])
BUCKETS = ["plain", "retained", "forbidden", "careless"]
# Google may give fewer than it is asked for.
PAGE_SIZE = 7
CHUNK_UNIT = 256 << 10
ONE_AT_A_TIME = threading.Lock()


def emulator(verb: str, target: str, body: bytes = b"", headers: dict[str, str] | None = None) -> Response:
    connection = HTTPConnection("127.0.0.1", 9023)
    connection.request(verb, target, body, headers or {})
    answer = connection.getresponse()
    kept = [pair for pair in answer.getheaders() if pair[0].lower() in ("content-type", "location", "range")]
    return Response(answer.read(), answer.status, kept)


def as_json(value: object, status: int = 200) -> Response:
    return Response(json.dumps(value), status, content_type="application/json")


def refusal(status: int, reason: str, message: str) -> Response:
    errors = [{"domain": "global", "reason": reason, "message": message}]
    return as_json({"error": {"code": status, "message": message, "errors": errors}}, status)


def has_token(request: Request) -> bool:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    with socket.socket(socket.AF_UNIX) as control:
        control.connect(str(LAB / "cloud.sock"))
        control.sendall(json.dumps({"op": "accepts_token", "token": token}).encode() + b"\n")
        return scheme == "Bearer" and bool(json.loads(control.makefile().readline())["result"])


def forward(request: Request) -> Response:
    headers = {
        name: request.headers[name]
        for name in ("Content-Type", "Content-Range", "Host")
        if name in request.headers
    }
    response = emulator(request.method, request.environ["RAW_URI"], request.get_data(), headers)
    if response.location:
        response.location = response.location.replace("http:", "https:", 1)
    if response.status_code == 404:
        return refusal(404, "notFound", "Not Found")
    return response


def continue_upload(request: Request) -> Response:
    if request.method == "DELETE":
        return Response(status=499)
    size = len(request.get_data())
    found = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+|\*)", request.headers.get("Content-Range", ""))
    if not found or int(found[2]) - int(found[1]) + 1 != size:
        raise Mistake("Content-Range does not fit the body")
    require(found[3] != "*" or size % CHUNK_UNIT == 0, "a chunk is no multiple of 256 KiB")
    return forward(request)


def page(listing: dict[str, Any], query: dict[str, str]) -> dict[str, Any]:
    start = (
        bytes.fromhex(query["pageToken"]).decode() if "pageToken" in query else query.get("startOffset", "")
    )
    items = [item for item in listing["items"] if item["name"] >= start]
    size = min(PAGE_SIZE, int(query.get("maxResults", PAGE_SIZE)))
    following = items[size]["name"].encode().hex() if len(items) > size else None
    fields = {"kind": listing["kind"], "items": items[:size], "nextPageToken": following}
    return {name: value for name, value in fields.items() if value}


def forbids_change(bucket: str, name: str, query: dict[str, str]) -> Response | None:
    if emulator("GET", f"/storage/v1/b/{bucket}/o/{quote(name, safe='')}").status_code != 200:
        return None
    if query.get("ifGenerationMatch") == "0" and bucket != "careless":
        return refusal(412, "conditionNotMet", "A condition that was given does not hold.")
    if bucket == "retained":
        return refusal(403, "retentionPolicyNotMet", "The bucket's retention policy keeps the object.")
    return None


def answer(request: Request) -> Response:
    if not has_token(request):
        return refusal(401, "authError", "Invalid Credentials")
    query = request.args.to_dict()
    if "upload_id" in query:
        return continue_upload(request)
    method, in_path = method_of(request.method, request.environ["RAW_URI"].partition("?")[0], query)
    bucket = in_path["bucket"]
    if bucket == "forbidden":
        return refusal(403, "forbidden", "Permission denied.")
    if request.method != "GET":
        require("Content-Length" in request.headers or request.method == "DELETE", "it has no length")
        if refused := forbids_change(bucket, query.get("name") or unquote(in_path["object"]), query):
            return refused
    response = forward(request)
    if response.status_code != 200 or query.get("alt") == "media" or not response.data:
        return response
    reply = json.loads(response.data)
    if method["id"] == "storage.objects.list":
        reply = page(reply, query)
    elif bucket == "retained":
        reply["retentionExpirationTime"] = "2999-01-01T00:00:00.000Z"
    if "fields" in query:
        reply = select(reply, query["fields"], method["response"]["$ref"])
    # The emulator writes null where Google leaves a field out.
    reply = {name: value for name, value in reply.items() if value is not None}
    check_reply(reply, method["response"])
    return as_json(reply)


@Request.application
def application(request: Request) -> Response:
    request.get_data()
    try:
        with ONE_AT_A_TIME:
            return answer(request)
    except Mistake as mistake:
        with (LAB / "share/gcs-mistakes").open("a") as log:
            print(f"{request.method} {request.environ['RAW_URI']}: {mistake}", file=log)
        return refusal(400, "invalid", str(mistake))


def main() -> None:
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    (LAB / "share/gcs-mistakes").touch()
    for name in BUCKETS:
        body = json.dumps({"name": name}).encode()
        emulator("POST", "/storage/v1/b?project=lab", body, {"Content-Type": "application/json"})
    certificate = (str(LAB / "server.crt"), str(LAB / "server.key"))
    run_simple("10.77.0.254", 4443, application, threaded=True, ssl_context=certificate)


if __name__ == "__main__":
    main()
