"""Serving `/metrics`, and knowing when Prometheus has seen the last of them."""

import asyncio
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, make_wsgi_app, start_http_server

from splitrange.errors import RunError
from splitrange_services.parties import split_address
from splitrange_services.runtime.metrics import Metrics

# A little over Prometheus's default interval.
LAST_SCRAPE_SECONDS = 70
# Prometheus sends this header; a health probe or a person with curl does not, and is not waited for.
_SCRAPER_HEADER = "HTTP_X_PROMETHEUS_SCRAPE_TIMEOUT_SECONDS"


class MetricsPage:
    def __init__(self, metrics: Metrics) -> None:
        self._registry = CollectorRegistry()
        self._registry.register(metrics)
        self._render = make_wsgi_app(self._registry)
        self._scraped_at: float | None = None

    @contextmanager
    def serving(self, address: str) -> Iterator[str]:
        """Listens on HOST:PORT, and gives the address. Port 0 lets the system choose."""
        host, port = split_address(address)
        try:
            server, _thread = start_http_server(port, host.strip("[]"), self._registry)
        except OSError as error:
            raise RunError(f"cannot serve metrics on {address}: {error.strerror}") from error
        server.set_app(self._answer)

        def close() -> None:
            server.shutdown()
            server.server_close()

        try:
            yield f"{host}:{server.server_port}"
        finally:
            threading.Thread(target=close, daemon=True).start()  # the server takes up to half a second to notice

    async def first_scrape(self) -> None:
        while not self._scraped_at:  # noqa: ASYNC110
            await asyncio.sleep(0.2)

    async def last_scrape(self, seconds: float = LAST_SCRAPE_SECONDS) -> None:
        """Waits for one more scrape, if a Prometheus has been scraping."""
        now = time.monotonic()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._scraped_at and now - LAST_SCRAPE_SECONDS < self._scraped_at < now:  # noqa: ASYNC110
                    await asyncio.sleep(0.05)

    def _answer(self, environment: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        began = time.monotonic()
        yield from self._render(environment, start_response)
        if _SCRAPER_HEADER in environment:
            self._scraped_at = began
