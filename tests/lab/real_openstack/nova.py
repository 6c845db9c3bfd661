"""A simulated Nova and metadata service. Tokens are checked by Keystone, and volumes are attached in Cinder.

Each node of the lab is a server. A volume's bytes are on the lab's disk that has its ID for a name.
"""

from .serving import ADDRESS, serve, serve_plainly

# isort: split
import json
import subprocess
import threading
from itertools import count
from pathlib import Path
from typing import Any, NoReturn
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from flask import Flask, abort, g, make_response, request

LAB = Path(__file__).parent.parent / "lab"
ID_PREFIX = "00000000-0000-4000-8000-"
METADATA = {"KubernetesCluster": "demo.example.com", "k8s.io_role_control-plane": "1"}

nova, metadata = Flask("nova"), Flask("metadata")
device_numbers = count(ord("c"))


def refuse(status: int, kind: str, message: str) -> NoReturn:
    abort(make_response({kind: {"code": status, "message": message}}, status))


def call(method: str, url: str, headers: dict[str, str], body: Any = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    with urlopen(Request(url, data, headers | {"Content-Type": "application/json"}, method=method)) as reply:
        return json.loads(reply.read() or "null")


def node_of(server: str) -> int:
    if not server.startswith(ID_PREFIX):
        refuse(404, "itemNotFound", f"Instance {server} could not be found.")
    return int(server.removeprefix(ID_PREFIX))


@metadata.get("/openstack/latest/meta_data.json")
def identity() -> dict[str, Any]:
    node = int(str(request.remote_addr).rpartition(".")[2])
    return {
        "uuid": f"{ID_PREFIX}{node:012}",
        "name": f"n{node}",
        "hostname": f"n{node}.novalocal",
        "availability_zone": "nova",
        "meta": METADATA,
    }


@nova.before_request
def authenticate() -> None:
    g.token = request.headers.get("X-Auth-Token", "")
    headers = {"X-Auth-Token": g.token, "X-Subject-Token": g.token}
    try:
        token = call("GET", f"https://{ADDRESS}:5000/v3/auth/tokens?nocatalog", headers)["token"]
    except HTTPError:
        refuse(401, "error", "The request you have made requires authentication.")
    g.project = token["project"]["id"]


@nova.get("/v2.1/servers/<server>")
def show(server: str) -> dict[str, Any]:
    node = node_of(server)
    address = {"addr": f"10.77.0.{node}", "version": 4, "OS-EXT-IPS:type": "fixed"}
    fields = {"id": server, "name": f"n{node}", "status": "ACTIVE", "OS-EXT-AZ:availability_zone": "nova"}
    return {"server": fields | {"metadata": METADATA, "addresses": {"lab": [address]}}}


@nova.post("/v2.1/servers/<server>/os-volume_attachments")
def attach(server: str) -> dict[str, Any]:
    """As Nova does, it answers once the volume is reserved, and does the rest later."""
    node, volume = node_of(server), request.get_json()["volumeAttachment"]["volumeId"]
    url = f"https://{ADDRESS}:8776/v3/{g.project}/attachments"
    headers = {"X-Auth-Token": g.token, "OpenStack-API-Version": "volume 3.44"}
    try:
        reserved = call(
            "POST", url, headers, {"attachment": {"volume_uuid": volume, "instance_uuid": server}}
        )
    except HTTPError as refusal:
        abort(make_response(json.load(refusal), refusal.code))
    # A guest may name the device otherwise, and this one does.
    promised = "/dev/vdb"

    def finish(attachment: str) -> None:
        connector = {"host": "lab", "initiator": "iqn.2000-01.invalid.lab", "mountpoint": promised}
        call("PUT", attachment, headers, {"attachment": {"connector": connector}})
        plug(volume, node)
        call("POST", f"{attachment}/action", headers, {"os-complete": None})

    threading.Thread(target=finish, args=[f"{url}/{reserved['attachment']['id']}"]).start()
    return {"volumeAttachment": {"id": volume, "volumeId": volume, "serverId": server, "device": promised}}


def plug(volume: str, node: int) -> None:
    device, link = f"/dev/vd{chr(next(device_numbers))}", f"/dev/disk/by-id/virtio-{volume[:20]}"
    subprocess.run([str(LAB), "plug", volume, str(node), device, link], check=True)


serve_plainly(metadata, ADDRESS, 8169)
serve(nova, 8774)
