"""Drives the simulated OpenStack with openstacksdk, which logs in by the OS_ variables."""

import json
import os

import openstack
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
from openstack.exceptions import BadRequestException

# The SDK takes OS_DOMAIN_NAME for a scope. To kops it is the domain of the user and of the project.
os.environ["OS_USER_DOMAIN_NAME"] = os.environ["OS_PROJECT_DOMAIN_NAME"] = os.environ.pop("OS_DOMAIN_NAME")
cloud = openstack.connect(cacert=LAB_CAS)
cinder, nova = cloud.block_storage, cloud.compute
me = json.loads(metadata("/openstack/latest/meta_data.json"))
same((cloud.current_project_id, me["meta"]["KubernetesCluster"]), (me["project_id"], CLUSTER))

volumes = {
    volume.id: volume for volume in cinder.volumes(properties=json.dumps({"KubernetesCluster": CLUSTER}))
}
main, events = volumes[MAIN], volumes[EVENTS]
same((main.metadata, main.status, main.availability_zone), (LABELS, "available", me["availability_zone"]))
same(
    (main.snapshot_id, main.source_volume_id, main.is_multiattach, main.is_encrypted),
    (None, None, False, False),
)
same((bool(events.snapshot_id), events.is_multiattach, events.status), (True, True, "in-use"))

rival = nova.get_server(events.attachments[0]["server_id"])
same((rival.availability_zone, rival.attached_volumes[0].id), (me["availability_zone"], EVENTS))
same([one["addr"] for one in rival.addresses[CLUSTER] if one["OS-EXT-IPS:type"] == "fixed"], [RIVAL_ADDRESS])

error = refusal(BadRequestException, lambda: nova.create_volume_attachment(me["uuid"], EVENTS))
assert "status must be available" in error.details, error
attachment = nova.create_volume_attachment(me["uuid"], MAIN)
wait_until(lambda: cinder.get_volume(MAIN).status == "in-use")
assert os.path.exists(f"/dev/disk/by-id/virtio-{MAIN[:20]}") and not os.path.exists(attachment.device)

cinder.set_volume_metadata(MAIN, checked="v1")
same(cinder.get_volume(MAIN).metadata, {**LABELS, "checked": "v1"})

login = {
    "application_credential_id": "lab-credential",
    "application_credential_secret": os.environ["OS_PASSWORD"],
}
login["auth_url"] = os.environ["OS_AUTH_URL"]
second = openstack.connect(
    load_envvars=False, auth_type="v3applicationcredential", auth=login, cacert=LAB_CAS
)
same(second.current_project_id, me["project_id"])
