"""make_image.py NAME ARCHIVE PROGRAM...: an image for `ctr images import`.

It holds the programs, in /usr/local/bin, the libraries they load and the public CAs.
The first program is its command.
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


def layer_of(programs: list[Path]) -> bytes:
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", dereference=True) as layer:
        tmp = tarfile.TarInfo("tmp")
        tmp.type, tmp.mode = tarfile.DIRTYPE, 0o1777
        layer.addfile(tmp)
        for program in programs:
            layer.add(program, f"usr/local/bin/{program.name}")
        layer.add("/etc/ssl/certs/ca-certificates.crt")
        for library in sorted({path for program in programs for path in libraries(program)}):
            layer.add(library)
    return content.getvalue()


def write_image(name: str, archive: Path, programs: list[Path]) -> None:
    layer = layer_of(programs)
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
    write_image(sys.argv[1], Path(sys.argv[2]), [Path(path) for path in sys.argv[3:]])
