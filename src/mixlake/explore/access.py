"""Who may see the lake: a browser that has the token, asking for this machine by its own name, from our own pages."""

import ipaddress
import secrets
import socket
from urllib.parse import quote, urlencode, urlsplit

from flask import Response, redirect, request
from werkzeug.wrappers import Response as AnyResponse

_HEADERS = {
    # The charts are sized by style attributes. Nothing else is inline, and nothing comes from elsewhere.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "style-src-attr 'unsafe-inline'; img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",  # text that is erased later must not stay in the browser's cache
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Access:
    """`host` is what the user asked to listen on, and `bound` the address that it stands for."""

    def __init__(self, host: str, bound: str) -> None:
        self.token = secrets.token_urlsafe(18)
        address = ipaddress.ip_address(bound)
        self.is_local = address.is_loopback
        self._shown = (socket.gethostname() if address.is_unspecified else host).lower()
        self._names = {"localhost", self._shown}

    def address(self, port: int) -> str:
        host = f"[{self._shown}]" if ":" in self._shown else self._shown
        return f"http://{host}:{port}/?token={self.token}"

    def check(self) -> AnyResponse | None:
        """None if the request may go on. Otherwise a refusal, or a redirect that moves the token into a cookie."""
        try:
            asked = urlsplit(f"//{request.headers.get('Host', '')}")
            # Any port will do, since SSH may forward another. A cookie goes to all ports, so its name has this one.
            cookie, is_ours = f"mixlake-{asked.port or 80}", self._is_our_name(asked.hostname or "")
        except ValueError:
            cookie, is_ours = "", False
        if not is_ours:
            return _refusal("This server does not answer to that host name. Name it with --host, or use localhost.")
        is_embedded = request.headers.get("Sec-Fetch-Mode", "navigate") != "navigate"
        if request.headers.get("Origin", f"http://{asked.netloc}") != f"http://{asked.netloc}" or (
            is_embedded and request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
        ):
            return _refusal("This server does not answer the pages of other sites.")
        if not any(map(self._is_token, (request.args.get("token"), request.cookies.get(cookie)))):
            return _refusal(
                "The token is missing, or from an earlier run. Open the whole address that `mixlake explore` printed."
            )
        if "token" not in request.args:
            return None
        query = urlencode([pair for pair in request.args.items(multi=True) if pair[0] != "token"])
        response = redirect("/" + quote(request.path.lstrip("/"), safe="/@:~") + (f"?{query}" if query else ""))
        response.set_cookie(cookie, self.token, httponly=True, samesite="Lax")
        return response

    def _is_our_name(self, name: str) -> bool:
        """Another site can point its own name at this machine, but it cannot be served from one of our addresses."""
        try:
            return ipaddress.ip_address(name).is_loopback or not self.is_local
        except ValueError:
            return name in self._names

    def _is_token(self, given: str | None) -> bool:
        return secrets.compare_digest((given or "").encode(errors="replace"), self.token.encode())


def _refusal(message: str) -> Response:
    return Response(f"{message}\n", 403, mimetype="text/plain")


def with_safe_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response
