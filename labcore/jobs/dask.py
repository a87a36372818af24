"""A Dask distributed cluster as the place where a sweep's runs are trained."""

from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor, Future
from contextlib import contextmanager
from typing import Any

from labcore.errors import UserError
from labcore.jobs.errand import Order, check_reach

CONNECT_SECONDS = 10
_SAME_EVERYWHERE = "The scheduler and every worker need the same Flatlab and Dask as this machine."


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """A `distributed.Client`."""
    try:
        from distributed import Client
    except ImportError:
        raise UserError("--scheduler needs Dask: pip install 'flatlab[cluster]'") from None
    if not address.strip():  # Dask would start a cluster of its own
        raise UserError("--scheduler needs an address, such as tcp://127.0.0.1:8786.")
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise UserError(
            f"No Dask scheduler answers at {address} ({error}). Start one with 'dask scheduler', "
            "and give the address that it prints, such as tcp://127.0.0.1:8786."
        ) from None
    with client:
        yield client


def count_workers(address: str) -> int:
    with connected(address) as client:
        return len(client.nthreads())


@contextmanager
def cluster_executor(address: str, order: Order) -> Iterator[Executor]:
    """Workers that join later are checked when they get their first run."""
    with connected(address) as client:
        for worker, error in client.run(check_reach, order, on_error="return").items():
            if isinstance(error, UserError):
                raise error
            if isinstance(error, Exception) and not isinstance(error, OSError):  # else it has gone
                raise UserError(f"The worker {worker} failed ({error}). {_SAME_EVERYWHERE}")
        executor = client.get_executor(pure=False)
        try:
            yield executor
        finally:
            executor.shutdown(wait=False)


def problem_of(future: Future[str]) -> str:
    """The result of `finish_run`. Raises a UserError if the sweep cannot go on."""
    try:
        return future.result()
    except UserError:
        raise
    except CancelledError:
        raise UserError(
            "The Dask scheduler has gone. Start the sweep again to carry on from here."
        ) from None
    except Exception as error:
        if type(error).__name__ == "KilledWorker":
            return "Every Dask worker that took it died, perhaps out of memory."
        raise UserError(
            f"A run could not be handed over ({type(error).__name__}: {error}). Mend that, and "
            "start the sweep again to carry on from here."
        ) from error
