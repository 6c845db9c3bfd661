"""Route 53's listings, which start at a name and run on past it."""

import uuid
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement

from werkzeug.wrappers import Response

from .backend import REGION, Backend
from .messages import AwsError, Call, child, parse, render, text

API = "/2013-04-01"


@dataclass
class Record:
    name: str
    type: str
    ttl: int
    values: list[str]


def order(name: str) -> str:
    """Route 53 sorts by reversed labels, with their dots."""
    return "".join(f"{label}." for label in reversed(name.lower().rstrip(".").split(".")) if label)


class Route53:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.page_size = 300

    def handle(self, call: Call) -> Response:
        match call.action:
            case "ListHostedZonesByName":
                return render(self._list_zones(call.params))
            case "ListResourceRecordSets":
                return render(self._list_records(call))
        return self._backend.forward(call)

    def create_zone(self, name: str, private: bool) -> str:
        settings = f"<HostedZoneConfig><PrivateZone>{str(private).lower()}</PrivateZone></HostedZoneConfig>"
        if private:
            settings += f"<VPC><VPCRegion>{REGION}</VPCRegion><VPCId>vpc-00000000</VPCId></VPC>"
        content = f"<Name>{name}</Name><CallerReference>{uuid.uuid4()}</CallerReference>{settings}"
        reply = self._post("/hostedzone", "CreateHostedZoneRequest", content)
        return text(reply, "HostedZone/Id").rpartition("/")[2]

    def upsert(self, zone: str, record: Record) -> None:
        values = "".join(
            f"<ResourceRecord><Value>{value}</Value></ResourceRecord>" for value in record.values
        )
        content = (
            "<ChangeBatch><Changes><Change><Action>UPSERT</Action><ResourceRecordSet>"
            f"<Name>{record.name}</Name><Type>{record.type}</Type><TTL>{record.ttl}</TTL>"
            f"<ResourceRecords>{values}</ResourceRecords></ResourceRecordSet></Change></Changes></ChangeBatch>"
        )
        self._post(f"/hostedzone/{zone}/rrset", "ChangeResourceRecordSetsRequest", content)

    def records(self, zone: str) -> list[Record]:
        return [
            Record(
                text(item, "Name"),
                text(item, "Type"),
                int(text(item, "TTL") or 0),
                [value.text or "" for value in item.iter("Value")],
            )
            for item in self._record_sets(f"{API}/hostedzone/{zone}/rrset")
        ]

    def resolve(self, name: str) -> list[Record]:
        """As inside the VPC: a private zone hides a public one, even for names that it lacks."""
        zones = [zone for zone in self._zones() if order(name).startswith(order(text(zone, "Name")))]
        if not zones:
            return []
        best = max(
            zones, key=lambda z: (text(z, "Config/PrivateZone").lower() == "true", len(text(z, "Name")))
        )
        return [one for one in self.records(zone_id(best)) if order(one.name) == order(name)]

    def _list_zones(self, params: dict[str, str]) -> Element:
        start = (order(params.get("dnsname", "")), params.get("hostedzoneid", ""))
        rest = [zone for zone in self._zones() if (order(text(zone, "Name")), zone_id(zone)) >= start]
        reply, following = self._page("ListHostedZonesByName", "HostedZones", rest, params, 100)
        if following is not None:
            child(reply, "NextDNSName").text = text(following, "Name")
            child(reply, "NextHostedZoneId").text = zone_id(following)
        return reply

    def _list_records(self, call: Call) -> Element:
        if "type" in call.params and "name" not in call.params:
            raise AwsError(400, "InvalidInput", "The input is not valid: a type needs a name.")
        start = (order(call.params.get("name", "")), call.params.get("type", ""))
        rest = [item for item in self._record_sets(call.path) if record_key(item) >= start]
        reply, following = self._page("ListResourceRecordSets", "ResourceRecordSets", rest, call.params, 300)
        if following is not None:
            child(reply, "NextRecordName").text = text(following, "Name")
            child(reply, "NextRecordType").text = text(following, "Type")
        return reply

    def _page(
        self, action: str, tag: str, items: list[Element], params: dict[str, str], limit: int
    ) -> tuple[Element, Element | None]:
        size = min(int(params.get("maxitems", limit)), limit, self.page_size)
        reply = Element(f"{action}Response")
        SubElement(reply, tag).extend(items[:size])
        child(reply, "MaxItems").text = str(size)
        child(reply, "IsTruncated").text = str(len(items) > size).lower()
        return reply, items[size] if len(items) > size else None

    def _zones(self) -> list[Element]:
        zones = self._get_all(f"{API}/hostedzone").iter("HostedZone")
        return sorted(zones, key=lambda zone: (order(text(zone, "Name")), zone_id(zone)))

    def _record_sets(self, path: str) -> list[Element]:
        items = sorted(self._get_all(path).iter("ResourceRecordSet"), key=record_key)
        for item in items:
            child(item, "Name").text = text(item, "Name").lower().rstrip(".").replace("*", r"\052") + "."
        return items

    def _get_all(self, path: str) -> Element:
        call = Call("route53", "", method="GET", path=path, params={"maxitems": "100000"})
        return parse(self._backend.forward(call))

    def _post(self, path: str, root: str, content: str) -> Element:
        body = f'<{root} xmlns="https://route53.amazonaws.com/doc{API}/">{content}</{root}>'
        return parse(self._backend.forward(Call("route53", "", path=API + path, body=body.encode())))


def zone_id(zone: Element) -> str:
    return text(zone, "Id").rpartition("/")[2]


def record_key(item: Element) -> tuple[str, str]:
    return order(text(item, "Name")), text(item, "Type")
