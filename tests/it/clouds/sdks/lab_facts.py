"""What the test has set up. A script runs on a master, and reads this from its standard input.

`main` is a free volume, with `labels`. `events` is shareable and from a snapshot, where the cloud has such
things, and another master holds it. A page holds one item.
Each script attaches `main`, and labels it `checked`.
"""

import json
import os
import sys
import time
import urllib.request
from collections.abc import Callable
from typing import Any

_facts = json.load(sys.stdin)
CLUSTER: str = _facts["cluster"]
MAIN: str = _facts["main"]
EVENTS: str = _facts["events"]
LABELS: dict[str, str] = _facts["labels"]
RIVAL_ADDRESS: str = _facts["rival_address"]
LAB_CAS = os.environ["REQUESTS_CA_BUNDLE"] = os.environ["SSL_CERT_FILE"]


def metadata(path: str, headers: dict[str, str] | None = None) -> str:
    request = urllib.request.Request(os.environ["CLOUD_METADATA_ENDPOINT"] + path, headers=headers or {})
    with urllib.request.urlopen(request) as reply:
        return str(reply.read().decode())


def same(found: object, wanted: object) -> None:
    assert found == wanted, f"{found!r} is not {wanted!r}"


def refusal(kind: Any, call: Callable[[], object]) -> Any:
    """The error of that kind which the call must raise."""
    try:
        call()
    except kind as error:
        return error
    raise AssertionError("the call was not refused")


def wait_until(condition: Callable[[], object]) -> None:
    """The test's own deadline ends it."""
    while not condition():
        time.sleep(0.1)
