"""lose_replies.py: on a master, loses the reply to every change of the `main` cluster's membership.

It relays the connections to this node's etcd. When etcd's list of members has changed since the last
bytes that it sent, every connection is cut before the next ones get through.
"""

import asyncio
import http.client
import json
import socket
import ssl
import subprocess

CLIENT_PORT, PEER_PORT, RELAY_PORT = 4001, 2380, 14001
OUR_MARK = 1
REDIRECT = f"""
table ip lose_replies {{
  chain out {{
    type nat hook output priority -100
    meta mark != {OUR_MARK} fib daddr type local tcp dport {CLIENT_PORT} redirect to :{RELAY_PORT}
  }}
}}
"""


class Relay:
    def __init__(self) -> None:
        context = ssl.create_default_context(cafile="/etc/kubernetes/pki/etcd/ca.crt")
        client = "/etc/kubernetes/pki/apiserver-etcd-client"
        context.load_cert_chain(f"{client}.crt", f"{client}.key")
        self._peer = http.client.HTTPSConnection("127.0.0.1", PEER_PORT, context=context)
        self._known = self._members()
        self._open: set[asyncio.StreamWriter] = set()

    async def serve(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        upstream = socket.socket()
        upstream.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, OUR_MARK)
        upstream.connect(("127.0.0.1", CLIENT_PORT))
        replies, etcd = await asyncio.open_connection(sock=upstream)
        self._open.add(client)
        await asyncio.gather(self._copy(requests, etcd), self._copy(replies, client), return_exceptions=True)
        self._open.discard(client)

    async def _copy(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        try:
            while data := await source.read(65536):
                if sink in self._open:
                    self._cut_if_changed()
                if sink.is_closing():
                    break
                sink.write(data)
        finally:
            sink.close()

    def _cut_if_changed(self) -> None:
        before, now = self._known, self._members()
        if now == before:
            return
        self._known = now
        change = "add" if len(now) > len(before) else "remove" if len(now) < len(before) else "promote"
        print(f"lost the reply to {change}", flush=True)
        for client in self._open:
            client.transport.abort()

    def _members(self) -> dict[int, bool]:
        self._peer.request("GET", "/members")
        return {one["id"]: one.get("isLearner", False) for one in json.load(self._peer.getresponse())}


async def main() -> None:
    server = await asyncio.start_server(Relay().serve, "127.0.0.1", RELAY_PORT)
    subprocess.run(["nft", "-f", "-"], input=REDIRECT, text=True, check=True)
    print("relaying", flush=True)
    await server.serve_forever()


asyncio.run(main())
