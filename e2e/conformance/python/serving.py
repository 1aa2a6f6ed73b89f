"""What the servers beside this file share: either major release of the SDK, on a free loopback port."""

import socket

import uvicorn
from mcp.server.transport_security import TransportSecuritySettings


def new_server(major, transport, **options):
    """Returns a server and its ASGI app. The releases differ in where the transport's settings go."""
    any_host = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    if major == "2":
        from mcp.server.mcpserver import MCPServer

        server = MCPServer("server", **options)
        return server, server.streamable_http_app(transport_security=any_host, **transport)

    from mcp.server.fastmcp import FastMCP

    server = FastMCP("server", transport_security=any_host, **transport, **options)
    return server, server.streamable_http_app()


def serve(app, log_level):
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print("listening 127.0.0.1:%d" % listener.getsockname()[1], flush=True)
    config = uvicorn.Config(app, log_level=log_level, timeout_keep_alive=600, timeout_graceful_shutdown=0)
    uvicorn.Server(config).run([listener])
