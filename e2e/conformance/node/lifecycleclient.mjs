// The client of lifecycle_test.go on the TypeScript SDK. That file describes the commands that it executes.
// Usage: node lifecycleclient.mjs 1|2
import http from 'node:http';
import { json } from 'node:stream/consumers';
import { Client as Client1 } from '@modelcontextprotocol/sdk/client/index.js';
import { StreamableHTTPClientTransport as Transport1 } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { CallToolResultSchema } from '@modelcontextprotocol/sdk/types.js';
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { TasksClientExtension } from '@modelcontextprotocol/client/ext/tasks';

const major = process.argv[2];
const info = { name: 'client', version: '1' };

const toOutcome = (result) => ({ isError: result.isError, text: result.content[0].text });

async function connect1(url, transportOptions) {
  const client = new Client1(info);
  await client.connect(new Transport1(url, transportOptions));
  const { tasks } = client.experimental;
  async function callAsTask(params, lastMessageType) {
    for await (const message of tasks.callToolStream(params, undefined, { task: { ttl: 60000 } })) {
      if (message.type === 'error') throw message.error;
      if (message.type === lastMessageType) return message;
    }
  }
  return {
    call: async ({ params, options }) => toOutcome(await client.callTool(params, undefined, options)),
    run_task: async ({ params }) => toOutcome((await callAsTask(params, 'result')).result),
    create_task: async ({ params }) => ({ text: (await callAsTask(params, 'taskCreated')).task.taskId }),
    get_task_status: async ({ taskId }) => ({ text: (await tasks.getTask(taskId)).status }),
    get_task_result: async ({ taskId }) => toOutcome(await tasks.getTaskResult(taskId, CallToolResultSchema)),
    cancel_task: async ({ taskId }) => (await tasks.cancelTask(taskId), {}),
    close: async () => (await client.close(), {}),
  };
}

async function connect2(url, transportOptions, revision) {
  const tasks = new TasksClientExtension();
  const client = new Client(info, {
    capabilities: { elicitation: { form: {} } },
    ...(revision === '2026-07-28' && { versionNegotiation: { mode: 'auto' }, extensions: [tasks] }),
  });
  client.setRequestHandler('elicitation/create', () => ({ action: 'accept', content: {} }));
  await client.connect(new StreamableHTTPClientTransport(url, transportOptions));
  return {
    call: async ({ params, options }) => toOutcome(await client.callTool(params, options)),
    async run_task({ params }) {
      const { result, error } = await tasks.waitFor((await tasks.callTool(params)).task.taskId);
      if (error) throw error;
      return toOutcome(result);
    },
    async create_task({ params }) {
      const { task, result } = await tasks.callTool(params);
      return task ? { text: task.taskId } : toOutcome(result);
    },
    get_task_status: async ({ taskId }) => ({ text: (await tasks.get(taskId)).status }),
    get_task_result: async ({ taskId }) => toOutcome((await tasks.get(taskId)).result),
    cancel_task: async ({ taskId }) => (await tasks.cancel(taskId), {}),
    close: async () => (await client.close(), {}),
  };
}

const sessions = new Map();

async function executeCommand({ operation, url, revision, caller, tool, job, taskId, timeoutMs }) {
  if (operation === 'connect') {
    const transportOptions = { requestInit: { headers: { 'X-Api-Key': caller } } };
    sessions.set(caller, await (major === '2' ? connect2 : connect1)(new URL(url), transportOptions, revision));
    return {};
  }
  const options = { timeout: timeoutMs, onprogress: () => console.log(caller, 'progress') };
  return sessions.get(caller)[operation]({ params: { name: tool, arguments: { job } }, options, taskId });
}

const listener = http.createServer(async (req, res) => {
  const outcome = await executeCommand(await json(req)).catch((error) => ({ thrown: true, code: error.code, text: error.message, data: error.data }));
  res.end(JSON.stringify(outcome));
});
listener.keepAliveTimeout = 0;
listener.listen(0, '127.0.0.1', () => console.log(`listening 127.0.0.1:${listener.address().port}`));
