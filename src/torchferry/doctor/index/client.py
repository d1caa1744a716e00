"""Lists a project's files with unearth. A fault names an index by its host, and by nothing else."""

import os
import re
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import httpx2
from unearth import Link
from unearth.auth import MultiDomainBasicAuth
from unearth.collector import (
    SUPPORTED_CONTENT_TYPES,
    IndexHTMLParser,
    IndexPage,
    is_secure_origin,
    parse_html_page,
    parse_json_response,
)
from unearth.fetchers import PyPIClient

from torchferry.doctor.index.settings import Settings
from torchferry.errors import UsageError

MOST_PAGES = 100
MOST_LISTING_BYTES = 64 * 2**20
TIMEOUTS_PER_LISTING = 8
"""A server that sends slowly, but never pauses for a whole time-out, is given this many."""
_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"  # noqa: E501


class IndexFault(Exception):
    """The message completes "it ..."."""


class _Unreachable(IndexFault):
    pass


def label(source: str) -> str:
    """Tokens are put in the path and the query too."""
    if not re.match(r"(?i)https?://", source):
        return "a local index"
    match = re.fullmatch(r"\w+://(?:[^/?#]*@)?([^/?#@]+)(?:[/?#][^@]*)?", source)
    return match[1] if match and re.fullmatch(r"([\w.-]+|\[.*\])(:\d+)?", match[1]) else "an index"


class Client:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._unreachable: dict[str, IndexFault] = {}
        self._flat: dict[str, list[Link]] = {}
        sources = [*settings.indexes, *settings.find_links]
        proxy = settings.proxy
        try:
            self.session = PyPIClient(
                trusted_hosts=settings.trusted_hosts,
                verify=_certificates(settings),
                timeout=settings.timeout,
                proxy=f"http://{proxy}" if proxy and "://" not in proxy else proxy,
                follow_redirects=True,
                auth=MultiDomainBasicAuth(prompting=False, index_urls=sources),
            )
        except (OSError, ValueError, ImportError, httpx2.InvalidURL):
            message = "the proxy, cert, client-cert or trusted-host setting cannot be used"
            raise UsageError(message) from None

    def project_files(self, index: str, name: str) -> list[Link]:
        """Raises IndexFault. An index that did not answer once is not waited for again."""
        if index in self._unreachable:
            raise self._unreachable[index]
        try:
            with _as_index_fault(self._settings.timeout):
                return self._listing(f"{_address(index).rstrip('/')}/{name}/")
        except _Unreachable as fault:
            self._unreachable[index] = fault
            raise

    def linked_files(self, source: str) -> list[Link]:
        """Of a --find-links page or folder, which holds any project's. Raises IndexFault once."""
        if source not in self._flat:
            self._flat[source] = []
            with _as_index_fault(self._settings.timeout):
                link = Link(_address(source))
                if link.is_file and link.file_path.is_dir():
                    self._flat[source] = list(map(Link.from_path, link.file_path.iterdir()))
                else:
                    self._flat[source] = self._listing(link.url)
        return self._flat[source]

    def small_file(self, link: Link, most_bytes: int) -> bytes | None:
        """None if it is larger. Raises IndexFault."""
        with (
            _as_index_fault(self._settings.timeout),
            self.session.stream("GET", link.url_without_fragment) as response,
        ):
            _check_status(response)
            return _body(response, most_bytes, self._deadline())

    def _deadline(self) -> float:
        return time.monotonic() + TIMEOUTS_PER_LISTING * self._settings.timeout

    def _listing(self, address: str) -> list[Link]:
        if address.startswith("file:") and address.endswith("/"):
            address += "index.html"
        if not is_secure_origin(self.session, Link(_origin(address))):  # type: ignore[arg-type]
            raise IndexFault("uses neither HTTPS nor a trusted-host, so pip ignores it")
        links: list[Link] = []
        left, deadline = MOST_LISTING_BYTES, self._deadline()
        for count in range(MOST_PAGES):
            with self.session.stream("GET", address, headers={"Accept": _ACCEPT}) as response:
                if response.status_code == httpx2.codes.NOT_FOUND and not count:
                    return []
                _check_status(response)
                body = _body(response, left, deadline)
            if body is None:
                raise IndexFault(f"sent more than the limit of {MOST_LISTING_BYTES:,} bytes")
            left -= len(body)
            links += _links(response, body)
            if not (following := _next_page(response, body)):
                return links
            address = urljoin(str(response.url), following)
            if _origin(address) != _origin(str(response.url)):
                raise IndexFault("continues its list on another host")
        raise IndexFault(f"has more than the limit of {MOST_PAGES} pages")


def _certificates(settings: Settings) -> ssl.SSLContext | bool:
    bundle = settings.certificates or os.environ.get("REQUESTS_CA_BUNDLE")
    if not (bundle or settings.client_certificate):
        return True
    context = httpx2.create_ssl_context()
    if bundle:
        context.load_verify_locations(os.path.expanduser(bundle))
    if settings.client_certificate:
        context.load_cert_chain(os.path.expanduser(settings.client_certificate))
    return context


def _address(source: str) -> str:
    is_address = re.match(r"(?i)\w+://|file:", source)
    return source if is_address else Path(source).expanduser().absolute().as_uri()


def _origin(address: str) -> str:
    parts = urlsplit(address)
    return f"{parts.scheme}://{label(address) if parts.scheme != 'file' else ''}"


@contextmanager
def _as_index_fault(timeout: float) -> Iterator[None]:
    """The libraries' own messages quote addresses, so none is passed on."""
    try:
        yield
    except httpx2.TimeoutException:
        raise _Unreachable(f"timed out (pip's timeout is {timeout:g} s)") from None
    except (httpx2.ConnectError, httpx2.ProxyError) as error:
        is_certificate = "certificate" in str(error).lower()
        cause = "has a certificate that is not trusted" if is_certificate else "cannot be reached"
        raise _Unreachable(cause) from None
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
        raise IndexFault(f"cannot be read ({type(error).__name__})") from None
    except (ValueError, TypeError, AttributeError, LookupError, RecursionError, AssertionError):
        raise IndexFault("has a malformed address, or sent a malformed list") from None


def _check_status(response: httpx2.Response) -> None:
    if not response.is_success:
        code = response.status_code
        raise IndexFault(f"answered {code} {httpx2.codes.get_reason_phrase(code)}".strip())


def _body(response: httpx2.Response, most_bytes: int, deadline: float) -> bytes | None:
    body = bytearray()
    for block in response.iter_bytes():
        body += block
        if len(body) > most_bytes:
            return None
        if time.monotonic() > deadline:
            raise httpx2.ReadTimeout("")
    return bytes(body)


def _links(response: httpx2.Response, body: bytes) -> list[Link]:
    kind, here = response.headers.get("Content-Type", "").lower(), Link(str(response.url))
    if not kind.startswith(SUPPORTED_CONTENT_TYPES):
        raise IndexFault("sent something that is no list of files")
    if "+json" in kind:
        return list(parse_json_response(IndexPage(here, body, None, kind)))
    # unearth overlooks the attribute where it has no value.
    body = re.sub(rb"\bdata-yanked(?=\s*>|\s+[\w/])", b'data-yanked=""', body)
    return list(parse_html_page(IndexPage(here, body, response.encoding, kind)))


def _next_page(response: httpx2.Response, body: bytes) -> str | None:
    """The standard has no paging, so these are the web's two usual ways."""
    if "next" in response.links:
        return response.links["next"]["url"]
    parser = IndexHTMLParser()
    if re.search(rb"rel=.?next", body):
        parser.feed(body.decode(errors="replace"))
    return next((each.get("href") for each in parser.anchors if each.get("rel") == "next"), None)
