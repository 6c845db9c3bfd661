"""Talks to QEMU and to its agent in the guest. Both take a line of JSON, and answer with one.

control.py monitor SOCKET COMMAND ARGUMENTS   a command of QMP, with its arguments as JSON
control.py run SOCKET PROGRAM [ARGUMENT...]   runs it in the guest, and passes on its output and status
"""

import base64
import json
import os
import socket
import sys
import time
from typing import Any

# For one answer. The first waits for the guest to boot.
PATIENCE_SECONDS = 1200


class Channel:
    def __init__(self, path: str) -> None:
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(PATIENCE_SECONDS)
        connection.connect(path)
        self.stream = connection.makefile("rw")

    def call(self, command: str, arguments: dict[str, Any]) -> Any:
        # The ID tells the answer from greetings, events, and answers to an earlier caller.
        request = {"execute": command, "arguments": arguments, "id": os.urandom(8).hex()}
        self.stream.write(json.dumps(request) + "\n")
        self.stream.flush()
        for line in self.stream:
            answer = json.loads(line)
            if answer.get("id") != request["id"]:
                continue
            if "error" in answer:
                sys.exit(f"{command}: {answer['error']['desc']}")
            return answer["return"]
        sys.exit(f"{command}: QEMU has ended")


def monitor(channel: Channel, command: str, arguments: str) -> None:
    channel.call("qmp_capabilities", {})
    channel.call(command, json.loads(arguments))


def run(channel: Channel, program: str, *arguments: str) -> None:
    process = channel.call("guest-exec", {"path": program, "arg": arguments, "capture-output": True})
    while not (status := channel.call("guest-exec-status", process))["exited"]:
        time.sleep(1)
    sys.stdout.buffer.write(base64.b64decode(status.get("out-data", "")))
    sys.stdout.flush()
    sys.stderr.buffer.write(base64.b64decode(status.get("err-data", "")))
    # One that a signal ended has no exit code.
    sys.exit(status.get("exitcode", 1))


if __name__ == "__main__":
    try:
        if sys.argv[1] == "monitor":
            monitor(Channel(sys.argv[2]), *sys.argv[3:])
        else:
            run(Channel(sys.argv[2]), *sys.argv[3:])
    except OSError as error:
        sys.exit(f"{sys.argv[2]}: {error}")
