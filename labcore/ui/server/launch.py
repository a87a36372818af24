"""Starting the lab's server."""

import re
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from labcore.errors import UserError
from labcore.jobs.pool import ensure_workers
from labcore.paths import BUNDLE, home
from labcore.store.access import write_refusal


def serve(
    address: str, port: int | None, open_browser: bool, public_url: str | None = None
) -> None:
    """Runs the server until it is stopped. Its other settings are in `.streamlit/config.toml`."""
    address = address.lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]*|[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*", address):
        raise UserError(
            f"--address takes an IP address or host name of this machine, not '{address}'. "
            "The port goes in --port."
        )
    try:
        ensure_workers()  # they load torch while the server and the browser start
    except OSError as error:
        raise UserError(
            f"Cannot write to {home()} ({error.strerror}). Set FLATLAB_HOME to another folder."
        ) from None
    if refusal := write_refusal(home()):
        print(f"The lab will only show what is stored. {refusal}", file=sys.stderr)

    from streamlit.web.cli import main

    from labcore.ui.server.hosts import allowed_hosts, is_loopback
    from labcore.ui.server.proxy import PublicUrl

    hosts = allowed_hosts(address)
    # As flags, because Streamlit's environment variables would win over the file.
    options = [f"--server.address={address}", "--browser.gatherUsageStats=false"]
    if public_url is not None:
        public = PublicUrl.parse(public_url)
        hosts += [] if public.host in hosts else [public.host]
        options += [f"--server.corsAllowedOrigins={public.origin}"]
        options += [f"--server.baseUrlPath={public.prefix}"]
        # The proxy leads to one port, so the lab must not move on to the next free one.
        port, open_browser = port or 8501, False
        print(
            f"Open {public_url.rstrip('/')}/\n"
            "Flatlab has no login: whoever the proxy lets through can start and delete runs, and "
            "read your files as data sets.",
            file=sys.stderr,
        )
    if not is_loopback(address):
        print(
            f"Warning: Flatlab has no login. Anyone who can reach {address} can start and delete "
            "runs, and read your files as data sets. An SSH tunnel to 127.0.0.1 is safer.\n"
            f"It answers to {', '.join(hosts)}. For another name, give that as --address.",
            file=sys.stderr,
        )
    options += [f"--server.allowedHosts={host}" for host in hosts]
    # Without this, Streamlit asks the internet for the machine's address, in order to print it.
    options += [] if address in hosts else [f"--browser.serverAddress={hosts[0]}"]
    options += [] if port is None else [f"--server.port={port}"]
    options += [] if open_browser else ["--server.headless=true"]
    main(["run", str(BUNDLE / "app.py"), *options], prog_name="streamlit")


@asynccontextmanager
async def lifespan(_: object) -> AsyncIterator[None]:
    """Starts the workers also when Streamlit runs `app.py` without `serve`."""
    ensure_workers()
    yield
