"""Makes the inputs of the benchmark from kops' `minimal` channel."""

import hashlib
import json
import re
import subprocess
from pathlib import Path

CHANNEL = "bootstrap-channel.yaml"


def write_channel(minimal: Path, copies: int, into: Path) -> None:
    """Writes the channel so many times over. Each copy has its own names for addons and objects."""
    head, listed = (minimal / CHANNEL).read_text().split("  addons:\n")
    channel = head + "  addons:\n"
    (into / "manifests").mkdir(parents=True)
    for copy in range(copies):
        for entry in re.split(r"^(?=  - )", listed, flags=re.M)[1:]:
            name, file, digest = (field(entry, key) for key in ("name", "manifest", "manifestHash"))
            manifest = (minimal / file).read_text()
            new_name = f"{name}-{copy}" if copy else name
            if copy:
                manifest = re.sub(r"^  name: .*", rf"\g<0>-{copy}", manifest, flags=re.M)
                manifest = re.sub(r"^  clusterIP: [\d.]+\n", "", manifest, flags=re.M)
                manifest = manifest.replace(f"kops.k8s.io/name: {name}\n", f"kops.k8s.io/name: {new_name}\n")
            (into / f"manifests/{new_name}.yaml").write_text(manifest)
            channel += (
                entry.replace(f"name: {name}\n", f"name: {new_name}\n")
                .replace(f"name={name},", f"name={new_name},")
                .replace(file, f"manifests/{new_name}.yaml")
                .replace(digest, hashlib.sha256(manifest.strip().encode()).hexdigest())
            )
    (into / CHANNEL).write_text(channel)


def write_config_maps(count: int, release: int, into: Path) -> None:
    """Writes that many objects, as the manifests of four addons."""
    into.mkdir(exist_ok=True)
    for addon in range(4):
        documents = [
            f"---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: map-{number}}}\n"
            f"data: {{release: '{release}'}}\n"
            for number in range(addon, count, 4)
        ]
        (into / f"addon-{addon}").write_text("".join(documents))


def field(entry: str, key: str) -> str:
    return str(re.findall(rf"^  [- ] {key}: (.*)", entry, flags=re.M)[0])


def write_applies(kubectl: Path, inputs: Path, seen_as: str) -> int:
    """Writes each object as JSON, and a curl config that applies them all. Returns their number."""
    convert = [str(kubectl), "annotate", "--local", "-o=json", "-f", str(inputs / "manifests"), "none-"]
    stream = subprocess.run(convert, check=True, stdout=subprocess.PIPE, text=True).stdout
    objects = json.loads("[" + stream.replace("\n}\n{", "\n},\n{") + "]")
    (inputs / "json").mkdir()
    requests = []
    for number, body in enumerate(objects):
        (inputs / f"json/{number}").write_text(json.dumps(body, separators=(",", ":")))
        root = "apis" if "/" in body["apiVersion"] else "api"
        namespace = body["metadata"].get("namespace")
        is_namespaced = namespace and not body["kind"].startswith("Cluster")
        scope = f"namespaces/{namespace}/" if is_namespaced else ""
        plural = body["kind"].lower() + ("es" if body["kind"].endswith("s") else "s")
        path = f"{root}/{body['apiVersion']}/{scope}{plural}/{body['metadata']['name']}"
        requests.append(
            f'url = "https://127.0.0.1:6443/{path}?fieldManager=floor&force=true"\n'
            f"data-binary = @{seen_as}/json/{number}\n"
            'request = PATCH\nheader = "Content-Type: application/apply-patch+yaml"\n'
            'header = "Authorization: Bearer agent"\ncacert = /share/kube/ca.crt\noutput = /dev/null\nfail\n'
        )
    (inputs / "applies.curl").write_text("next\n".join(requests))
    return len(objects)
