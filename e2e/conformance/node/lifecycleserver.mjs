// The server of lifecycle_test.go on the TypeScript SDK. That file describes the tools' arguments and the record.
// Usage: node lifecycleserver.mjs 1|2 TOOL...
import { randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import express from 'express';
import { z } from 'zod';
import { InMemoryEventStore } from '@modelcontextprotocol/sdk/examples/shared/inMemoryEventStore.js';
import { InMemoryTaskStore as TaskStore1 } from '@modelcontextprotocol/sdk/experimental/tasks/stores/in-memory.js';
import { Server as Server1 } from '@modelcontextprotocol/sdk/server/index.js';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
import { CallToolRequestSchema, ListToolsRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { McpServer, createMcpHandler, inputRequired } from '@modelcontextprotocol/server';
import { InMemoryTaskStore, TasksExtension } from '@modelcontextprotocol/server/ext/tasks';
import { NodeStreamableHTTPServerTransport, toNodeHandler } from '@modelcontextprotocol/node';

const [major, ...tools] = process.argv.slice(2);
const info = { name: 'server', version: '1' };

async function runJob({ caller, credits, fail, releaseFile, durationMs }) {
  console.log(caller, 'started');
  await sleep(durationMs);
  while (releaseFile && !existsSync(releaseFile)) await sleep(50);
  if (fail) {
    console.log(caller, 'failed');
    throw new Error('the job failed');
  }
  console.log(caller, 'completed', credits);
  return { content: [{ type: 'text', text: 'done' }], _meta: { 'example.com/credits': credits } };
}

const newProgress = ({ progressToken }) => ({ method: 'notifications/progress', params: { progressToken, progress: 1 } });

function newServer1() {
  const capabilities = { tools: {}, tasks: { cancel: {}, requests: { tools: { call: {} } } } };
  const server = new Server1(info, { capabilities, taskStore: new TaskStore1() });
  server.setRequestHandler(ListToolsRequestSchema, () => ({ tools: tools.map((name) => ({ name, inputSchema: { type: 'object' } })) }));
  server.setRequestHandler(CallToolRequestSchema, async ({ params: { arguments: { job } } }, extra) => {
    if (job.task) {
      const task = await extra.taskStore.createTask({ ttl: extra.taskRequestedTtl, pollInterval: 50 });
      runJob(job)
        .then(
          (result) => extra.taskStore.storeTaskResult(task.taskId, 'completed', result),
          (error) => extra.taskStore.storeTaskResult(task.taskId, 'failed', { content: [{ type: 'text', text: error.message }], isError: true }),
        )
        .catch(console.error); // a cancelled task accepts no result
      return { task };
    }
    if (job.progress) await extra.sendNotification(newProgress(extra._meta));
    if (job.closeStream) extra.closeSSEStream();
    return runJob(job);
  });
  return server;
}

const taskStore = new InMemoryTaskStore();

function newServer2() {
  const tasks = new TasksExtension(taskStore, { defaultPollIntervalMs: 50 });
  const server = new McpServer(info, { extensions: [tasks] });
  async function callTool({ job }, context) {
    if (job.ask && !context.mcpReq.inputResponses) {
      console.log(job.caller, 'asked');
      const confirm = inputRequired.elicit({ message: 'Continue?', requestedSchema: { type: 'object', properties: {} } });
      return inputRequired({ inputRequests: { confirm } });
    }
    if (job.task) {
      const task = await tasks.create(context);
      const handle = taskStore.handle(task.taskId);
      runJob(job).then(
        (result) => handle.complete(result),
        (error) => handle.fail({ code: -32603, message: error.message }),
      );
      return task;
    }
    if (job.progress) await context.mcpReq.notify(newProgress(context.mcpReq._meta));
    if (job.closeStream) context.http.closeSSE();
    return runJob(job);
  }
  for (const name of tools) server.registerTool(name, { inputSchema: z.object({ job: z.any() }) }, callTool);
  return server;
}

const [newServer, Transport] = major === '2' ? [newServer2, NodeStreamableHTTPServerTransport] : [newServer1, StreamableHTTPServerTransport];
const serveStateless = toNodeHandler(createMcpHandler(newServer2));
const transports = new Map();

async function serve(req, res) {
  if (major === '2' && req.headers['mcp-protocol-version'] === '2026-07-28') return serveStateless(req, res, req.body);
  let transport = transports.get(req.headers['mcp-session-id']);
  if (!transport) {
    transport = new Transport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => transports.set(id, transport),
      eventStore: new InMemoryEventStore(),
      retryInterval: 100,
    });
    await newServer().connect(transport);
  }
  await transport.handleRequest(req, res, req.body);
}

const listener = express()
  .use(express.json())
  .all('/mcp', serve)
  .listen(0, '127.0.0.1', () => console.log(`listening 127.0.0.1:${listener.address().port}`));
listener.keepAliveTimeout = 0;
