"""Keystone's logins and catalog, and the documents by which a client finds each service's version."""

import os
from datetime import datetime, timedelta, timezone

from ..messages import ELSEWHERE, ORIGIN, Call, Json, Malformed, Mistake, Refusal

PROJECT = "0c4e939acacf4376bdcd1129f1a054ad"
DOMAIN = {"id": "default", "name": "Default"}
# Its secret is the user's password.
APPLICATION_CREDENTIAL = "lab-credential"
SERVICES = {"identity": "/identity/v3", "compute": "/compute/v2.1", "volumev3": f"/volume/v3/{PROJECT}"}
VERSIONS = {
    "identity": {"id": "v3.14", "status": "stable"},
    "compute": {"id": "v2.1", "status": "CURRENT", "min_version": "2.1", "version": "2.93"},
    "volume": {"id": "v3.0", "status": "CURRENT", "min_version": "3.0", "version": "3.70"},
}
NAMED = {"id": str, "name": str, "domain": {"id": str, "name": str}}
IDENTITY = {
    "methods!": [{"password", "application_credential"}],
    "password": {"user!": {**NAMED, "password!": str}},
    "application_credential": {"id!": str, "secret!": str},
}
LOGIN = {"auth!": {"identity!": IDENTITY, "scope": {"project!": NAMED}}}
UNAUTHORIZED = "The request you have made requires authentication."


def version(service: str) -> Json:
    path = next(path for path in SERVICES.values() if path.startswith(f"/{service}/")).removesuffix(
        f"/{PROJECT}"
    )
    return {**VERSIONS[service], "links": [{"rel": "self", "href": f"{ORIGIN}{path}/"}]}


def log_in(call: Call) -> Json:
    """The body of the token."""
    auth = call.body(LOGIN)["auth"]
    methods = auth["identity"]["methods"]
    if len(methods) != 1 or methods[0] not in auth["identity"]:
        raise Malformed("Expecting to find the method's credentials in identity.")
    proof, secret = auth["identity"][methods[0]], os.environ["OS_PASSWORD"]
    if methods == ["password"]:
        if "scope" not in auth:
            raise Mistake(401, "error", "An unscoped token has no catalog, and no use here.")
        is_known = names(proof["user"], "lab-user", os.environ["OS_USERNAME"])
        is_known &= names(auth["scope"]["project"], PROJECT, os.environ["OS_PROJECT_NAME"])
        is_known &= proof["user"]["password"] == secret
    elif "scope" in auth:
        raise Mistake(401, "error", "Application credentials cannot request a scope.")
    elif proof["id"] != APPLICATION_CREDENTIAL:
        raise Refusal(404, "error", f"Could not find Application Credential: {proof['id']}.")
    else:
        is_known = proof["secret"] == secret
    if not is_known:
        raise Refusal(401, "error", UNAUTHORIZED)
    now = datetime.now(timezone.utc)
    return {
        "methods": methods,
        "issued_at": f"{now:%Y-%m-%dT%H:%M:%S}.000000Z",
        "expires_at": f"{now + timedelta(hours=1):%Y-%m-%dT%H:%M:%S}.000000Z",
        "user": {"id": "lab-user", "name": os.environ["OS_USERNAME"], "domain": DOMAIN},
        "project": {"id": PROJECT, "name": os.environ["OS_PROJECT_NAME"], "domain": DOMAIN},
        "roles": [{"id": "member", "name": "member"}],
        "catalog": [catalog_entry(*service) for service in SERVICES.items()],
    }


def names(reference: Json, own_id: str, own_name: str) -> bool:
    """A name means something only within a domain."""
    if "id" in reference:
        return bool(reference["id"] == own_id)
    if not reference.get("domain"):
        raise Malformed("Expecting to find domain in user or project.")
    return reference.get("name") == own_name and reference["domain"].items() <= DOMAIN.items()


def catalog_entry(kind: str, path: str) -> Json:
    """Another region and another interface come first, and are not for a master."""
    region = os.environ["OS_REGION_NAME"]
    places = [("other", "public", ELSEWHERE), (region, "admin", ELSEWHERE), (region, "public", ORIGIN)]
    endpoints = [
        {"id": f"{name}-{face}", "interface": face, "region": name, "region_id": name, "url": origin + path}
        for name, face, origin in places
    ]
    return {"id": kind, "name": kind, "type": kind, "endpoints": endpoints}
