"""What the two Python servers of lifecycle_test.go share. That file describes a job and the record."""

import asyncio
import os
from contextvars import ContextVar

from mcp.server.streamable_http import EventMessage, EventStore
from mcp.types import CallToolResult


async def run_job(job):
    """The job ignores a cancellation, as it does in the other servers. The SDK still cancels the handler."""
    return await asyncio.shield(run_unshielded_job(job))


async def run_unshielded_job(job):
    print(job["caller"], "started", flush=True)
    await asyncio.sleep(job["durationMs"] / 1000)
    while job["releaseFile"] and not os.path.exists(job["releaseFile"]):
        await asyncio.sleep(0.05)
    if job["fail"]:
        print(job["caller"], "failed", flush=True)
        raise RuntimeError("the job failed")
    print(job["caller"], "completed", job["credits"], flush=True)
    return CallToolResult(content=[{"type": "text", "text": "done"}], _meta={"example.com/credits": job["credits"]})


async def close_stream(context):
    """The delay lets the SDK write the stream's first event id. Without that id the client cannot resume."""
    await asyncio.sleep(0.2)
    await context.close_sse_stream()


api_key = ContextVar("api_key")


def with_api_key(app):
    """Sets api_key for each request. The task of a session inherits it from the request that starts the session."""

    async def set_api_key(scope, receive, send):
        api_key.set(dict(scope.get("headers", ())).get(b"x-api-key"))
        await app(scope, receive, send)

    return set_api_key


class MemoryEventStore(EventStore):
    """An event's id is its index. The SDK's stream ids are unique only within a session, and each key has one session."""

    def __init__(self):
        self.events = []

    async def store_event(self, stream_id, message):
        self.events.append((api_key.get(), stream_id, message))
        return str(len(self.events) - 1)

    async def replay_events_after(self, last_event_id, send_callback):
        """Waits for the stream's next message, because the SDK loses one that is stored just after the replay."""
        index = int(last_event_id)
        resumed = self.events[index][:2]
        while True:
            index += 1
            while index == len(self.events):
                await asyncio.sleep(0.05)
            key, stream_id, message = self.events[index]
            if (key, stream_id) == resumed and message:
                await send_callback(EventMessage(message, str(index)))
                return stream_id
