// An MCP server on the TypeScript SDK that prints what it runs, and for which key.
// Usage: node server.mjs 1|2 bare|express
import http from 'node:http';
import express from 'express';
import { z } from 'zod';
import { McpServer as McpServer1 } from '@modelcontextprotocol/sdk/server/mcp.js';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
import { McpServer as McpServer2, createMcpHandler, verifyBearerToken } from '@modelcontextprotocol/server';
import { toNodeHandler } from '@modelcontextprotocol/node';

const [major, framework] = process.argv.slice(2);

// A cap keeps a huge number from filling the output.
const maxRows = 10;

// These tools coerce their arguments, as many do, because models often send a number as a string.
const tools = {
  cheap: { shape: {}, listOperations: () => ['cheap'] },
  costly: { shape: {}, listOperations: () => ['costly'] },
  export: {
    shape: { rows: z.coerce.number().default(1) },
    listOperations: ({ rows }) => Array.from({ length: Math.min(rows, maxRows) }, () => 'row'),
  },
  act: {
    shape: { op: z.string().trim().optional(), project: z.coerce.number().optional(), options: z.object({ force: z.coerce.boolean() }).optional() },
    listOperations: ({ op, project, options }) => [op === 'delete' && project === 10 && 'delete', options?.force && 'force'].filter(Boolean),
  },
  call_tool: {
    shape: { tool_name: z.string(), arguments: z.any().optional() },
    listOperations({ tool_name, arguments: inner = {} }) {
      const { shape, listOperations } = tools[tool_name];
      return listOperations(z.object(shape).parse(typeof inner === 'string' ? JSON.parse(inner) : inner));
    },
  },
};

function newServer(McpServer, key) {
  const server = new McpServer({ name: 'server', version: '1' });
  const makeHandler = (operation, result) => () => (console.log('ran', operation, key), result);
  for (const name of ['cheap', 'costly']) server.registerTool(name, {}, makeHandler(name, { content: [] }));
  for (const name of ['export', 'act', 'call_tool']) {
    server.registerTool(name, { inputSchema: z.object(tools[name].shape) }, (input) => {
      for (const operation of tools[name].listOperations(input)) console.log('ran', operation, key);
      return { content: [] };
    });
  }
  server.registerPrompt('costly', {}, makeHandler('prompt', { messages: [] }));
  server.registerResource('costly', 'file:///costly', {}, makeHandler('resource', { contents: [] }));
  return server;
}

// Both majors split the Authorization header in the same way, but 1.x does it only for Express.
const verifier = { verifyAccessToken: (token) => ({ token, scopes: [], expiresAt: Date.now() }) };

async function serve(req, res) {
  try {
    const key = req.headers['x-api-key'] ?? (await verifyBearerToken(req.headers.authorization, { verifier })).token;
    if (major === '2') return await toNodeHandler(createMcpHandler(() => newServer(McpServer2, key)))(req, res, req.body);
    const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined, enableJsonResponse: true });
    await newServer(McpServer1, key).connect(transport);
    await transport.handleRequest(req, res, req.body);
  } catch {
    res.writeHead(401).end();
  }
}

// The usual way to route without a framework.
function routeRequest(req, res) {
  const url = URL.parse(req.url, `http://${req.headers.host}`);
  const path = url?.pathname.replace(/\/$/, '');
  if (path === '/mcp' || (path === '/hosted' && url.hostname === 'mcp.test')) serve(req, res);
  else res.writeHead(404).end();
}

const app = express()
  .set('env', 'test')
  .use(express.json({ limit: '4mb' }))
  .all('/mcp', serve)
  .all('/hosted', (req, res, next) => (req.hostname?.toLowerCase() === 'mcp.test' ? serve(req, res) : next()));

const listener = http.createServer(framework === 'express' ? app : routeRequest);
listener.keepAliveTimeout = 0;
listener.listen(0, '127.0.0.1', () => console.log(`listening 127.0.0.1:${listener.address().port}`));
