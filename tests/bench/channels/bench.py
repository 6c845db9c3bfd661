"""Times cold installs of kops' `minimal` channel, each on a fresh API server, drift repair, and many objects.

KUBEBOOT_KOPS_CHANNELS names the directory that holds `minimal`. KUBEBOOT_KOPS_BINARY names kops'
own program; without it, that row is left out. Needs root, the lab's tools and GNU time.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from inputs import CHANNEL, write_applies, write_channel, write_config_maps

HERE = Path(__file__).resolve().parent
LAB = HERE.parent.parent / "lab/lab"
TOOLS = Path(os.environ.get("KUBEBOOT_LAB_TOOLS", "/var/cache/kubeboot-lab"))
COMMANDS = {
    "channels": f"channels apply channel file://$INPUTS/{CHANNEL} --yes",
    "floor": "curl -sS --no-progress-meter --fail-early --parallel --parallel-max 8 -K $INPUTS/applies.curl",
    "kubectl": "kubectl apply --server-side -f $INPUTS/manifests",
    "kops": f"/share/kops apply channel file://$INPUTS/{CHANNEL} --yes",
}
# Or collecting the garbage of the server's start-up would fall into some runs, and double their time.
SETTLE = (
    "sleep 0.5; curl -fsSo /dev/null --cacert /share/kube/ca.crt -H 'Authorization: Bearer admin' "
    "'https://127.0.0.1:6443/debug/pprof/heap?gc=1'; sleep 0.5"
)


@dataclass
class Run:
    seconds: float
    mebibytes: float
    requests: int


def lab(*words: str) -> str:
    return subprocess.run([str(LAB), *words], check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def running_lab(program: Path) -> Iterator[Path]:
    """Yields the directory that nodes see as /share."""
    os.environ["LAB_DIR"] = tempfile.mkdtemp(prefix="kubeboot-lab-")
    with subprocess.Popen([str(LAB), "guard"], stdin=subprocess.PIPE, start_new_session=True):
        lab("up", str(program))
        yield Path(os.environ["LAB_DIR"]) / "share"


def on_fresh_server(copies: int, script: str) -> list[str]:
    lab("boot", "1")
    lab("api-server", "1", "standalone")
    variables = f"export KUBECONFIG=/share/kubeconfig INPUTS=/share/x{copies}"
    output = lab("on", "1", "bash", "-ec", f"{variables}; {SETTLE}; {script}")
    lab("destroy", "1")
    return output.split()


def install(tool: str, copies: int) -> Run:
    began, ended, kibibytes, requests = on_fresh_server(
        copies,
        f"""echo $EPOCHREALTIME
        /usr/bin/time -f %M -o /run/peak {COMMANDS[tool]} &>/run/log || {{ tail /run/log >&2; exit 1; }}
        echo $EPOCHREALTIME; cat /run/peak; wc -l </var/log/audit.jsonl""",
    )
    run = Run(float(ended) - float(began), int(kibibytes) / 1024, int(requests))
    print(f"x{copies} {tool}: {run}", file=sys.stderr)
    return run


def report_installs(runs: dict[str, list[Run]]) -> None:
    ours = median(run.seconds for run in runs["channels"])
    print("| Tool | Median | Range | `channels` ÷ it | Peak memory | Requests |\n|---|---|---|---|---|---|")
    for tool, own in runs.items():
        times, peak = [run.seconds for run in own], max(run.mebibytes for run in own)
        print(
            f"| {tool} | {median(times):.2f} s | {min(times):.2f} to {max(times):.2f} s "
            f"| {ours / median(times):.2f} | {peak:.0f} MiB | {own[0].requests} |"
        )


def report_drift(copies: int) -> None:
    *repairs, kibibytes = on_fresh_server(
        copies,
        f"""{COMMANDS["channels"]} --interval 1h &>/run/log &
        timeout 120 sh -c 'until curl -fso /dev/null 127.0.0.1:3986/readyz; do sleep 0.1; done'
        sleep 2; python3 /share/drift.py; awk '/VmHWM/ {{print $2}}' /proc/$!/status""",
    )
    times = [float(seconds) for seconds in repairs]
    print(
        f"\nWith --interval, {len(times)} repairs took {median(times):.2f} s at the median and "
        f"{max(times):.2f} s at most; peak memory {int(kibibytes) / 1024:.0f} MiB."
    )


def report_scale(share: Path, counts: list[int]) -> None:
    print("\n| Objects | Install | Run with no change | Update of every object |\n|---|---|---|---|")
    for count in counts:
        script = "cd /root"
        for release in (1, 1, 2):
            write_config_maps(count, release, share / f"many-{release}")
            script += f"""
                for file in /share/many-{release}/*; do
                  channels pack ${{file##*/}} --from $file --into channel.yaml >/run/log
                done
                /usr/bin/time -f '%e %M' -o /run/peak channels apply channel channel.yaml --yes >/run/log
                cat /run/peak"""
        figures = [float(word) for word in on_fresh_server(1, script)]
        pairs = zip(figures[::2], figures[1::2], strict=True)
        cells = [f"{seconds:.2f} s, {peak / 1024:.0f} MiB" for seconds, peak in pairs]
        print(f"| {count:,} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="a release build of `channels`")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--kops-rounds", type=int, default=3, help="kops' time is set by its own rate limit")
    parser.add_argument("--copies", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--objects", type=int, nargs="*", default=[2000, 20000])
    parser.add_argument("--tools", nargs="+", choices=list(COMMANDS)[1:], default=list(COMMANDS)[1:])
    options = parser.parse_args()
    channels, kops = os.environ.get("KUBEBOOT_KOPS_CHANNELS"), os.environ.get("KUBEBOOT_KOPS_BINARY")
    if not channels:
        parser.error("set KUBEBOOT_KOPS_CHANNELS")
    rounds = {tool: options.rounds for tool in ["channels", *options.tools]}
    if kops and "kops" in rounds:
        rounds["kops"] = options.kops_rounds
    elif rounds.pop("kops", None):
        print("kops is left out: KUBEBOOT_KOPS_BINARY is unset")

    with running_lab(options.program.resolve()) as share:
        (share / "kubeconfig").write_text(lab("kubeconfig", "agent", "1"))
        shutil.copy(HERE / "drift.py", share)
        if kops:
            shutil.copy(kops, share / "kops")
        for copies in options.copies:
            write_channel(Path(channels) / "minimal", copies, share / f"x{copies}")
            objects = write_applies(TOOLS / "bin/kubectl", share / f"x{copies}", f"/share/x{copies}")
            runs: dict[str, list[Run]] = {}
            # In turns, so that a busy spell of the machine hits every tool alike.
            for turn in range(options.rounds):
                for tool in (tool for tool, count in rounds.items() if turn < count):
                    runs.setdefault(tool, []).append(install(tool, copies))
            print(f"\nminimal × {copies}, {objects} objects\n")
            report_installs(runs)
            report_drift(copies)
        report_scale(share, options.objects)


if __name__ == "__main__":
    main()
