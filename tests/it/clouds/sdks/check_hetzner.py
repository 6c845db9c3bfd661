"""Drives the simulated Hetzner with hcloud."""

import os

from hcloud import APIException, Client
from lab_facts import CLUSTER, EVENTS, LABELS, MAIN, RIVAL_ADDRESS, metadata, refusal, same

endpoint = os.environ["HCLOUD_ENDPOINT"]
client = Client(os.environ["HCLOUD_TOKEN"], api_endpoint=endpoint, poll_interval=0.1)
selector = f"kops.k8s.io/cluster={CLUSTER}"
me = client.servers.get_by_id(int(metadata("/hetzner/v1/metadata/instance-id")))
same((me.name, me.labels["kops.k8s.io/cluster"]), (metadata("/hetzner/v1/metadata/hostname"), CLUSTER))

volumes = {str(volume.id): volume for volume in client.volumes.get_all(label_selector=selector)}
main, events = volumes[MAIN], volumes[EVENTS]
same((main.labels, main.location.name, main.server, main.format), (LABELS, me.location.name, None, None))
same((main.name, main.status, events.format), (f"etcd-1.etcd-main.{CLUSTER}", "available", "ext4"))
same(client.volumes.get_all(label_selector="kops.k8s.io/cluster=other"), [])
servers = {server.id: server for server in client.servers.get_all(label_selector=selector)}
same(servers[events.server.id].private_net[0].ip, RIVAL_ADDRESS)

same(refusal(APIException, lambda: events.attach(me, automount=False)).code, "volume_already_attached")
main.attach(me, automount=False).wait_until_finished()
same(client.volumes.get_by_id(main.id).server.id, me.id)
assert os.path.exists(main.linux_device)

same(main.update(labels={"checked": "v1"}).labels, {"checked": "v1"})
same(refusal(APIException, Client("wrong", api_endpoint=endpoint).volumes.get_all).code, "unauthorized")
