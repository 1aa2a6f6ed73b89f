// An MCP client on the TypeScript SDK. For each line of input it calls that tool, and prints what
// its caller would get as one line of JSON.
// Usage: node client.mjs 1|2 URL
import { createInterface } from 'node:readline';

const [major, url] = process.argv.slice(2);
const { Client, StreamableHTTPClientTransport } =
  major === '2'
    ? await import('@modelcontextprotocol/client')
    : { ...(await import('@modelcontextprotocol/sdk/client/index.js')), ...(await import('@modelcontextprotocol/sdk/client/streamableHttp.js')) };

const client = new Client({ name: 'client', version: '1' }, major === '2' ? { versionNegotiation: { mode: 'auto' } } : {});
await client.connect(new StreamableHTTPClientTransport(new URL(url)));
const options = { onprogress() {} };
const callTool = (params) => (major === '2' ? client.callTool(params, options) : client.callTool(params, undefined, options));
for await (const name of createInterface({ input: process.stdin })) {
  const outcome = await callTool({ name, arguments: {} }).then(
    (result) => ({ isError: result.isError, text: result.content[0].text, meta: result._meta }),
    (error) => ({ thrown: true, code: error.code, text: error.message, data: error.data }),
  );
  console.log(JSON.stringify(outcome));
}
await client.close();
