// mcp.ts FOLDER COMMAND...: takes the steps in the file STEPS through the official MCP client, at its default settings.
// `integration/clients/mcp.rs` runs it.
import {Client} from '@modelcontextprotocol/sdk/client/index.js';
import {StdioClientTransport} from '@modelcontextprotocol/sdk/client/stdio.js';
import assert from 'node:assert/strict';
import {readFile} from 'node:fs/promises';

const [folder, command, ...words] = process.argv.slice(2);
const args = [...words, 'mcp', '--input-folder', `${folder}/shared`, '--output-folder', `${folder}/saved`];
const client = new Client({name: 'test', version: '1'});
await client.connect(new StdioClientTransport({command, args, env: process.env}));
await client.listTools();

let waits = 0;
async function call(name, values) {
  const {content, isError} = await client.callTool({name, arguments: values});
  const said = content.map((block) => block.text ?? '').join('\n');
  const job = /still running .* as job (\d+)/.exec(said);
  waits += job ? 1 : 0;
  return job ? call('wait', {job: Number(job[1])}) : {said, isError};
}

for (const step of JSON.parse(await readFile(process.env.STEPS, 'utf8'))) {
  const {said, isError} = await call(step.tool, step.arguments);
  assert.ok(said.includes(step.says) && Boolean(isError) === Boolean(step.fails), said);
}
assert.ok(waits >= 2);
await client.close();
