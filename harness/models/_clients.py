"""Lets one model serve many event loops.

`agent("...")` runs each turn on a new thread with a new event loop, and an async HTTP client can
share neither its pool with another thread nor an open connection with another loop.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import httpx
from strands.models.llamacpp import LlamaCppModel

# With this header, no connection outlives its request, and so none outlives its loop.
CLOSE_CONNECTION = {"Connection": "close"}
# A CPU can take minutes to read a long prompt, and sends nothing meanwhile.
_TIMEOUT = httpx.Timeout(600, connect=10)


class ClientPerThread:
    """A mix-in for the Strands models that keep one async client, as `self.client`."""

    def __init__(self, new_client: Callable[[], Any], *args: Any, **kwargs: Any) -> None:
        self._new_client = new_client
        self._thread = threading.local()
        super().__init__(*args, **kwargs)
        self._thread = threading.local()  # Forgets the client that Strands has just made.

    @property
    def client(self) -> Any:
        if not hasattr(self._thread, "client"):
            self._thread.client = self._new_client()
        return self._thread.client

    @client.setter
    def client(self, client: Any) -> None:
        self._thread.client = client


class SharedLlamaCppModel(ClientPerThread, LlamaCppModel):
    """A llama.cpp server, through a model that many turns can share."""

    def __init__(self, url: str, **config: Any) -> None:
        new_client = partial(
            httpx.AsyncClient,
            base_url=url,
            headers=CLOSE_CONNECTION,
            timeout=_TIMEOUT,
            verify=httpx.create_ssl_context(),  # Made once: loading the certificates is the slow part.
            trust_env=httpx.URL(url).host not in ("127.0.0.1", "::1", "localhost"),  # Never by proxy.
        )
        super().__init__(new_client, url, **config)
