"""make_image.py NAME ARCHIVE PROGRAM...: an image for `ctr images import`.

It holds the programs, in /usr/local/bin, the libraries they load and the public CAs.
The first program is its command. In place of one, PATH=NAME makes PATH a link to the program NAME.
"""

import hashlib
import io
import json
import re
import subprocess
import sys
import tarfile
from pathlib import Path


def libraries(program: Path) -> set[str]:
    # ldd fails on a static program, which needs none.
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=False)
    return set(re.findall(r"/\S+", listing.stdout))


def layer_of(programs: list[Path], links: list[str]) -> bytes:
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", dereference=True) as layer:
        tmp = tarfile.TarInfo("tmp")
        tmp.type, tmp.mode = tarfile.DIRTYPE, 0o1777
        layer.addfile(tmp)
        for program in programs:
            layer.add(program, f"usr/local/bin/{program.name}")
        for path, name in (link.split("=") for link in links):
            entry = tarfile.TarInfo(path.lstrip("/"))
            entry.type, entry.linkname = tarfile.SYMTYPE, f"/usr/local/bin/{name}"
            layer.addfile(entry)
        layer.add("/etc/ssl/certs/ca-certificates.crt")
        for library in sorted({path for program in programs for path in libraries(program)}):
            layer.add(library)
    return content.getvalue()


def write_image(name: str, archive: Path, contents: list[str]) -> None:
    programs = [Path(item) for item in contents if "=" not in item]
    layer = layer_of(programs, [item for item in contents if "=" in item])
    config = {
        "os": "linux",
        "architecture": subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip(),
        "config": {
            "Cmd": [f"/usr/local/bin/{programs[0].name}"],
            "Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"],
        },
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    members = {
        "layer.tar": layer,
        "config.json": json.dumps(config).encode(),
        "manifest.json": json.dumps(manifest).encode(),
    }
    with tarfile.open(archive, "w") as image:
        for path, data in members.items():
            member = tarfile.TarInfo(path)
            member.size = len(data)
            image.addfile(member, io.BytesIO(data))


if __name__ == "__main__":
    write_image(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
