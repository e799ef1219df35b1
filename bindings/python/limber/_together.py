"""Runs many calls at once, so that each product with a model's weights serves them all."""

import threading
import weakref
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from typing import Any

from limber._native import Server, Session, Ticket, run_all
from limber._values import Error

Outputs = dict[str, Any]


def run_together(
    calls: Iterable[tuple[Session, Mapping[str, Any]]],
    *,
    together: int = 32,
    threads: int = 0,
    timeout: float | None = None,
) -> list[Outputs | Error]:
    """Does `session.run(inputs)` for each pair, `together` at a time.

    A call that fails gives its Error in place of its outputs, and the others go on. The calls of
    one session run in their order.
    """
    return run_all(list(calls), together, threads, timeout)


class _Pending(Future[Outputs]):
    """A call can be cancelled until the moment that its session's state moves on."""

    def __init__(self, batcher: "Batcher") -> None:
        super().__init__()
        self._batcher: Batcher | None = batcher  # It must last until the call has ended.
        self._ticket = Ticket()

    def cancel(self) -> bool:
        return self._ticket.withdraw() and super().cancel()

    def _end(self, outcome: Outputs | Error) -> None:
        if not self._ticket.claim():
            self.cancel()
            self.set_running_or_notify_cancel()
        elif isinstance(outcome, Error):
            self.set_exception(outcome)
        else:
            self.set_result(outcome)
        self._batcher = None


def _deliver(server: Server) -> None:
    while (ended := server.take_ended()) is not None:
        ended.reverse()
        while ended:  # No reference may stay, or it would keep a batcher that nobody has.
            _Pending._end(*ended.pop())


def _close(server: Server, courier: threading.Thread, abandons: bool) -> None:
    server.close(abandons)
    if courier is not threading.current_thread():
        courier.join()


class Batcher:
    """Runs calls together as they come, from any thread or from asyncio.

    A call joins those that are running, and waits for no others to come. At most `together` run at
    once, and at most `capacity` are running or waiting.
    """

    def __init__(self, *, together: int = 32, threads: int = 0, capacity: int = 1024) -> None:
        self._server = Server(together, threads, capacity)
        self._courier = threading.Thread(
            target=_deliver, args=(self._server,), name="limber.Batcher", daemon=True
        )
        self._courier.start()
        weakref.finalize(self, _close, self._server, self._courier, abandons=True)

    def submit(
        self, session: Session, inputs: Mapping[str, Any], *, timeout: float | None = None
    ) -> Future[Outputs]:
        """Starts `session.run(inputs)`, after the session's earlier calls, or raises Busy.

        Arrays are read in place, and must not change until the future is done.
        """
        future = _Pending(self)
        self._server.submit(session, inputs, timeout, future._ticket, future)
        return future

    async def run(
        self, session: Session, inputs: Mapping[str, Any], *, timeout: float | None = None
    ) -> Outputs:
        """Submits a call and awaits it. Cancelling the task cancels the call."""
        import asyncio  # Whoever awaits has paid for this already.

        return await asyncio.wrap_future(self.submit(session, inputs, timeout=timeout))

    def close(self) -> None:
        """Takes no more calls, and waits for those that it has."""
        _close(self._server, self._courier, abandons=False)

    def __enter__(self) -> "Batcher":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
