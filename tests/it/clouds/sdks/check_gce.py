"""Drives the simulated GCE with google-api-python-client."""

import json
import os
import uuid
from typing import Any

import httplib2
from google.oauth2.credentials import Credentials
from google_auth_httplib2 import AuthorizedHttp
from googleapiclient.discovery import build
from googleapiclient.errors import HttpError
from lab_facts import (
    CLUSTER,
    EVENTS,
    LAB_CAS,
    LABELS,
    MAIN,
    RIVAL_ADDRESS,
    metadata,
    refusal,
    same,
    wait_until,
)


def own(path: str) -> str:
    return metadata(f"/computeMetadata/v1/{path}", {"Metadata-Flavor": "Google"})


token = json.loads(own("instance/service-accounts/default/token"))["access_token"]
http = AuthorizedHttp(Credentials(token), httplib2.Http(ca_certs=LAB_CAS))
options = {"api_endpoint": os.environ["GCE_COMPUTE_ENDPOINT"] + "/"}
compute = build("compute", "v1", http=http, client_options=options, static_discovery=True)
disks, instances, operations = compute.disks(), compute.instances(), compute.zoneOperations()
here = {"project": own("project/project-id"), "zone": own("instance/zone").rpartition("/")[2]}
name = own("instance/name")
same(own("instance/attributes/cluster-name"), CLUSTER)


def outcome(request: Any) -> Any:
    look = operations.get(**here, operation=request.execute()["name"])
    wait_until(lambda: look.execute()["status"] == "DONE")
    return look.execute().get("error")


def attach(disk: str, request_id: str) -> Any:
    body = {"source": found[disk]["selfLink"], "deviceName": "chosen", "mode": "READ_WRITE"}
    return outcome(instances.attachDisk(**here, instance=name, body=body, requestId=request_id))


found: dict[str, Any] = {}
wanted = f"labels.k8s-io-cluster-name = {LABELS['k8s-io-cluster-name']}"
request = disks.aggregatedList(project=here["project"], filter=wanted)
while request:
    page = request.execute()
    found |= {disk["name"]: disk for scope in page["items"].values() for disk in scope.get("disks", [])}
    request = disks.aggregatedList_next(request, page)
same(found.keys(), {MAIN, EVENTS})
same((found[MAIN]["labels"], found[MAIN].get("users")), (LABELS, None))
same((found[EVENTS]["accessMode"], "sourceSnapshot" in found[EVENTS]), ("READ_WRITE_MANY", True))
same(disks.list(**here, filter="labels.k8s-io-cluster-name = other").execute().get("items"), None)

rival = instances.get(**here, instance=found[EVENTS]["users"][0].rpartition("/")[2]).execute()
same(rival["networkInterfaces"][0]["networkIP"], RIVAL_ADDRESS)
same(attach(EVENTS, str(uuid.uuid4()))["errors"][0]["code"], "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE")
once = str(uuid.uuid4())
same([attach(MAIN, once), attach(MAIN, once)], [None, None])
attached = instances.get(**here, instance=name).execute()["disks"][1]
same((attached["source"], attached["deviceName"]), (found[MAIN]["selfLink"], "chosen"))
assert os.path.exists("/dev/disk/by-id/google-chosen")

body = {"labels": {**LABELS, "checked": "v1"}, "labelFingerprint": found[MAIN]["labelFingerprint"]}
label = disks.setLabels(**here, resource=MAIN, body=body)
same(outcome(label), None)
same(refusal(HttpError, label.execute).status_code, 412)
same(disks.get(**here, disk=MAIN).execute()["labels"], body["labels"])
same(refusal(HttpError, disks.get(**here, disk="absent").execute).error_details[0]["reason"], "notFound")
