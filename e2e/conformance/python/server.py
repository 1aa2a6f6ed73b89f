"""An MCP server on the Python SDK that prints what it runs, and for which key.

Usage: python server.py 1|2
"""

import sys
from contextvars import ContextVar

from mcp.server.auth.middleware.bearer_auth import BearerAuthBackend
from mcp.server.auth.provider import AccessToken
from pydantic import BaseModel
from serving import new_server, serve
from starlette.requests import HTTPConnection
from starlette.routing import Host, Route, Router

server, app = new_server(sys.argv[1], {"stateless_http": True, "json_response": True}, log_level="CRITICAL")
app.routes.append(Host("mcp.test", Router([Route("/hosted", app.routes[0].app)])))

key = ContextVar("key")


def make_handler(operation):
    async def run() -> str:
        print("ran", operation, key.get(), flush=True)
        return "text"

    return run


for name in "cheap", "costly":
    server.tool(name)(make_handler(name))
server.prompt("costly")(make_handler("prompt"))
server.resource("file:///costly")(make_handler("resource"))


# A cap keeps a huge number from filling the output.
MAX_ROWS = 10


class Options(BaseModel):
    force: bool = False


@server.tool()
async def export(rows: int = 1) -> str:
    for _ in range(min(rows, MAX_ROWS)):
        await make_handler("row")()
    return "text"


@server.tool()
async def act(op: str = "", project: int = 0, options: Options = Options()) -> str:
    if op == "delete" and project == 10:
        await make_handler("delete")()
    if options.force:
        await make_handler("force")()
    return "text"


@server.tool()
async def call_tool(tool_name: str, arguments: dict | None = None) -> str:
    await server.call_tool(tool_name, arguments or {})
    return "text"


class AnyToken:
    async def verify_token(self, token):
        return AccessToken(token=token, client_id="client", scopes=[])


async def with_key(scope, receive, send):
    if scope["type"] == "http":
        connection = HTTPConnection(scope)
        bearer = await BearerAuthBackend(AnyToken()).authenticate(connection)
        key.set(connection.headers.get("x-api-key") or bearer and bearer[1].access_token.token)
    await app(scope, receive, send)


serve(with_key, "critical")
