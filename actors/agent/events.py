"""Following a run's events as they happen."""

import os
import weakref
from collections.abc import AsyncIterator
from itertools import chain

from actors.agent.channel import SHUT_DOWN, Channel
from actors.agent.session import Session
from actors.agent.waiting import Waiter, answer, deadline_after
from actors.supervisor.event_log import EventReader
from actors.values.errors import RunEnded
from actors.values.options import check_timeout
from actors.values.status import Event
from transport.link import Link

_EVENTS_PER_BREATH = 500


def follow(
    session: Session, waiter: Waiter, *, past: bool, timeout: float | None
) -> AsyncIterator[Event]:
    """Subscribes at once, not at the first `next`, so that nothing after the call is missed."""
    check_timeout(timeout)
    channel = session.channel
    channel.check_open()
    if not os.path.exists(session.run.files.socket):
        # This also restores the runtime directory.
        channel.call("wake_reader", 0)
    # Senders leave their fast path for as long as this connection is open.
    try:
        subscription = Channel(Link.connect(session.run.files.socket))
    except OSError:
        raise RunEnded(SHUT_DOWN) from None
    newest = subscription.call("watch_events")
    reader = EventReader(session.run.files.run, session.run.id, 0 if past else newest)

    async def events() -> AsyncIterator[Event]:
        try:
            while True:
                more = channel.request("await_event", reader.last_id)
                try:
                    # After this answer, `more` is done if there is anything new at all.
                    await answer(waiter, channel.request("ping"))
                    if not await waiter.until(more, deadline_after(timeout)):
                        return
                finally:
                    if not more.done:
                        channel.cancel_request(more)
                for count, event in enumerate(reader.read(), 1):
                    yield event
                    if count % _EVENTS_PER_BREATH == 0:
                        await answer(waiter, channel.request("ping"))
        except RunEnded:
            for event in chain(reader.read(), reader.end_open_turns()):
                yield event
        finally:
            subscription.close()

    stream = events()
    weakref.finalize(stream, subscription.close)
    return stream
