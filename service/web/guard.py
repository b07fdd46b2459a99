"""What is checked of every request, and added to every answer."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

HEALTH_CHECKS = "/healthz", "/readyz"
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob: data:; worker-src blob:; "
        "style-src 'self' 'unsafe-inline'; frame-ancestors 'none'; "
        "form-action 'self'; base-uri 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, app: ASGIApp, hosts: Sequence[str]) -> None:
        self._app = app
        self._for_our_hosts = TrustedHostMiddleware(app, hosts, www_redirect=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                # A phone must not keep patient data.
                is_static = scope["path"].startswith("/static/")
                headers["Cache-Control"] = "no-cache" if is_static else "no-store"
            await send(message)

        if scope["type"] != "http":
            return
        # A load balancer asks by address.
        app = self._app if scope["path"] in HEALTH_CHECKS else self._for_our_hosts
        if scope["method"] not in ("GET", "HEAD") and _is_cross_site(Headers(scope=scope)):
            app = PlainTextResponse("Requests from other sites are refused.", 403)
        await app(scope, receive, send_guarded)


def _is_cross_site(headers: Headers) -> bool:
    """Browsers set these and pages cannot. A request with neither is from no browser."""
    if site := headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    return "Origin" in headers and urlsplit(headers["Origin"]).netloc != headers.get("Host")
