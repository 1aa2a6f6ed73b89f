// An MCP server on the TypeScript SDK that checks JWTs itself, and prints whom it runs each call as.
// Usage: node authserver.mjs sdk1|sdk2|strip|query SIGNING_KEY
import express from 'express';
import { jwtVerify } from 'jose';
import { InvalidTokenError } from '@modelcontextprotocol/sdk/server/auth/errors.js';
import { requireBearerAuth } from '@modelcontextprotocol/sdk/server/auth/middleware/bearerAuth.js';
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
import { verifyBearerToken } from '@modelcontextprotocol/server';

const [middleware, signingKey] = process.argv.slice(2);

async function verifyAccessToken(token) {
  const { payload } = await jwtVerify(token, Buffer.from(signingKey)).catch(() => {
    throw new InvalidTokenError('Invalid token');
  });
  const user = payload.sub || payload.client_id || payload.azp;
  return { token, clientId: 'client', scopes: [], expiresAt: payload.exp, extra: { user } };
}

const verifier = { verifyAccessToken };

const authenticateBy = (authenticate) => async (req, res, next) => {
  try {
    req.auth = await authenticate(req);
  } catch {
    return res.status(401).set('WWW-Authenticate', 'Bearer realm="server"').end();
  }
  next();
};

const middlewares = {
  sdk1: requireBearerAuth({ verifier }),
  sdk2: authenticateBy((req) => verifyBearerToken(req.headers.authorization, { verifier })),
  // These two are common in servers that read the token without an SDK's help.
  strip: authenticateBy((req) => verifyAccessToken(req.headers.authorization.replace('Bearer ', '').trim())),
  query: authenticateBy((req) => verifyAccessToken(req.query.access_token ?? req.headers.authorization.split(/\s+/).at(-1))),
};

async function serve(req, res) {
  const server = new McpServer({ name: 'server', version: '1' });
  for (const name of ['cheap', 'costly']) {
    server.registerTool(name, {}, ({ authInfo }) => {
      console.log('ran', name, authInfo.extra.user);
      return { content: [] };
    });
  }
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined, enableJsonResponse: true });
  await server.connect(transport);
  await transport.handleRequest(req, res);
}

const listener = express()
  .all('/mcp', middlewares[middleware], serve)
  .listen(0, '127.0.0.1', () => console.log(`listening 127.0.0.1:${listener.address().port}`));
listener.keepAliveTimeout = 0;
