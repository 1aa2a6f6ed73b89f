"""An MCP server that checks JWTs with the Python SDK's bearer middleware, and prints whom it runs each call as.

Usage: python authserver.py 1|2 SIGNING_KEY
"""

import sys

import jwt
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from serving import new_server, serve

major, signing_key = sys.argv[1:]


class Verifier:
    async def verify_token(self, token):
        try:
            claims = jwt.decode(token, signing_key, algorithms=["HS256"])
        except jwt.InvalidTokenError:
            return None
        user = claims.get("sub") or claims.get("client_id") or claims["azp"]
        return AccessToken(token=token, client_id="client", subject=user, scopes=[])


auth = AuthSettings(
    issuer_url="https://issuer.test", resource_server_url="https://mcp.test/mcp", validate_token_resource=False
)
transport = {"stateless_http": True, "json_response": True}
server, app = new_server(major, transport, auth=auth, token_verifier=Verifier(), log_level="CRITICAL")


@server.tool()
async def cheap():
    print("ran cheap", get_access_token().subject, flush=True)


@server.tool()
async def costly():
    print("ran costly", get_access_token().subject, flush=True)


serve(app, "critical")
