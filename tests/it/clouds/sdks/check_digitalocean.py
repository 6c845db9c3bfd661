"""Drives the simulated DigitalOcean with pydo."""

import os
from typing import Any

from azure.core.exceptions import HttpResponseError
from lab_facts import EVENTS, LABELS, MAIN, RIVAL_ADDRESS, metadata, refusal, same, wait_until
from pydo import Client

endpoint = os.environ["DIGITALOCEAN_API_URL"]
client = Client(os.environ["DIGITALOCEAN_ACCESS_TOKEN"], endpoint=endpoint)
me, region = int(metadata("/metadata/v1/id")), metadata("/metadata/v1/region")
tags = [f"{key}:{value}" for key, value in LABELS.items()]


def attach(volume: str) -> Any:
    body = {"type": "attach", "droplet_id": me, "region": region}
    return client.volume_actions.post_by_id(volume, body)["action"]


first, last = (client.volumes.list(region=region, per_page=200, page=page) for page in (1, 2))
same((first["meta"]["total"], "next" in last["links"]["pages"]), (2, False))
assert "page=2" in first["links"]["pages"]["next"]
(main,), (events,) = first["volumes"], last["volumes"]
same((main["id"], main["tags"], main["region"]["slug"], main["droplet_ids"]), (MAIN, tags, region, None))
same(client.droplets.get(me)["droplet"]["tags"], metadata("/metadata/v1/tags").split("\n"))
masters = f"KubernetesCluster-Master:{LABELS['KubernetesCluster']}"
(rival,) = client.droplets.list(tag_name=masters, page=2)["droplets"]
same(events["droplet_ids"], [rival["id"]])
same([one["ip_address"] for one in rival["networks"]["v4"] if one["type"] == "private"], [RIVAL_ADDRESS])

same(refusal(HttpResponseError, lambda: attach(EVENTS)).status_code, 422)
action = attach(MAIN)
wait_until(lambda: client.volume_actions.get(MAIN, action["id"])["action"]["status"] == "completed")
assert os.path.exists(f"/dev/disk/by-id/scsi-0DO_Volume_{main['name']}")

resources = {"resources": [{"resource_id": MAIN, "resource_type": "volume"}]}
same(client.tags.assign_resources("checked", resources)["id"], "not_found")
same([client.tags.create({"name": name})["tag"]["name"] for name in ("checked", "CHECKED")], ["checked"] * 2)
client.tags.assign_resources("checked", resources)
now = client.volumes.get(MAIN)["volume"]
same((now["tags"], now["droplet_ids"]), ([*tags, "checked"], [me]))
same(refusal(HttpResponseError, Client("wrong", endpoint=endpoint).volumes.list).status_code, 401)
