"""cloud_call.py SOCKET JSON: sends one request to the simulated cloud and prints its result."""

import json
import socket
import sys

with socket.socket(socket.AF_UNIX) as control:
    control.connect(sys.argv[1])
    control.sendall(json.dumps(json.loads(sys.argv[2])).encode() + b"\n")
    reply = json.loads(control.makefile().readline())
if "error" in reply:
    sys.exit(reply["error"])
print(reply["result"] if isinstance(reply["result"], str) else json.dumps(reply["result"]))
