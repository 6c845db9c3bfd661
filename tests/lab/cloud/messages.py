"""Requests to AWS and their errors, in each service's dialect."""

from dataclasses import dataclass, field
from xml.etree.ElementTree import Element, fromstring, tostring
from xml.sax.saxutils import escape

from werkzeug.wrappers import Response


@dataclass
class Call:
    service: str
    action: str
    node: int = 0
    method: str = "POST"
    path: str = "/"
    params: dict[str, str] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""

    @property
    def writes(self) -> bool:
        if self.service == "ec2":
            return not self.action.startswith("Describe") and self.params.get("DryRun") != "true"
        return self.method not in ("GET", "HEAD")

    @property
    def is_later_page(self) -> bool:
        return "NextToken" in self.params


class AwsError(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.status, self.code, self.message = status, code, message

    def response(self, service: str) -> Response:
        error = f"<Error><Code>{self.code}</Code><Message>{escape(self.message)}</Message></Error>"
        body = {
            "ec2": f"<Response><Errors>{error}</Errors><RequestID>lab</RequestID></Response>",
            "route53": f"<ErrorResponse>{error}<RequestId>lab</RequestId></ErrorResponse>",
        }.get(service, error)
        return Response(body, self.status, content_type="text/xml")


def parse(response: Response) -> Element:
    """The reply's XML without its namespace, or its error raised."""
    root = fromstring(response.get_data())
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    if response.status_code >= 300:
        raise AwsError(response.status_code, text(root, ".//Code"), text(root, ".//Message"))
    return root


def render(root: Element) -> Response:
    return Response(tostring(root), content_type="text/xml")


def text(parent: Element, path: str) -> str:
    return parent.findtext(path) or ""


def child(parent: Element, tag: str) -> Element:
    """The child of that name, added if there is none."""
    found = parent.find(tag)
    if found is None:
        found = Element(tag)
        parent.append(found)
    return found
