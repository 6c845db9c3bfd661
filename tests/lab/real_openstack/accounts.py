"""Gives a bootstrapped Keystone its catalog, and the user `kops`, a mere member of the project `kops`."""

# mypy: disable-error-code="import-not-found"
from typing import Any

from keystone.server.flask.core import initialize_application

ENDPOINTS = {
    "compute": "https://10.77.0.254:8774/v2.1",
    "volumev3": "https://10.77.0.254:8776/v3/%(project_id)s",
    "object-store": "https://10.77.0.254:8080/v1/AUTH_%(project_id)s",
}
# Nothing listens here, so a client fails if it takes the wrong region or interface.
DECOY = "https://10.77.0.254:1"

client = initialize_application("public", config_files=["keystone.conf"]).test_client()


def call(method: str, path: str, body: Any = None) -> Any:
    reply = client.open(f"/v3/{path}", method=method, json=body)
    assert reply.status_code < 300, reply.text
    return reply


def create(kind: str, **fields: str) -> str:
    return str(call("POST", f"{kind}s", {kind: fields}).json[kind]["id"])


admin = {"name": "admin", "domain": {"id": "default"}}
identity = {"methods": ["password"], "password": {"user": admin | {"password": "admin-password"}}}
login = call("POST", "auth/tokens", {"auth": {"identity": identity, "scope": {"project": admin}}})
client.environ_base["HTTP_X_AUTH_TOKEN"] = login.headers["X-Subject-Token"]

project = create("project", name="kops", domain_id="default")
user = create("user", name="kops", domain_id="default", password="kops-password")
member = call("GET", "roles?name=member").json["roles"][0]["id"]
call("PUT", f"projects/{project}/users/{user}/roles/{member}")

create("region", id="elsewhere")
for kind, url in ENDPOINTS.items():
    service = create("service", type=kind, name=kind)
    create("endpoint", service_id=service, region_id="elsewhere", interface="public", url=DECOY)
    create("endpoint", service_id=service, region_id="lab", interface="internal", url=DECOY)
    create("endpoint", service_id=service, region_id="lab", interface="public", url=url)
