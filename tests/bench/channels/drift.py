"""Runs on the node: edits or deletes objects, and prints the seconds until each is repaired."""

import http.client
import json
import ssl
import time
from typing import Any

ACCOUNTS = "/api/v1/namespaces/kube-system/serviceaccounts"
LABEL = "app.kubernetes.io/managed-by"

trust = ssl.create_default_context(cafile="/share/kube/ca.crt")
server = http.client.HTTPSConnection("127.0.0.1", 6443, context=trust)


def send(method: str, path: str, body: object = None) -> Any:
    headers = {"Authorization": "Bearer admin", "Content-Type": "application/merge-patch+json"}
    server.request(method, path, None if body is None else json.dumps(body), headers)
    return json.load(server.getresponse())


def is_right(path: str) -> bool:
    return bool(send("GET", path)["metadata"].get("labels", {}).get(LABEL) == "kops")


for number, account in enumerate(send("GET", f"{ACCOUNTS}?labelSelector={LABEL}%3Dkops")["items"][:8]):
    path = f"{ACCOUNTS}/{account['metadata']['name']}"
    began = time.monotonic()
    if number % 2:
        send("DELETE", path)
    else:
        send("PATCH", path, {"metadata": {"labels": {LABEL: "someone"}}})
    while not is_right(path):
        if time.monotonic() - began > 30:
            raise SystemExit(f"{path} was not repaired")
        time.sleep(0.01)
    print(time.monotonic() - began)
