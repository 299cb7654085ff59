// Recognises the programs that the server keeps loaded.
import fs from 'node:fs';
import path from 'node:path';

export type ToolName = 'remotion' | 'typescript';

export interface ToolCall {
  tool: ToolName;
  /** The real path of the program, which tells which copy of the package is meant. */
  script: string;
  words: string[];
}

/** `argv` is a program's path and its arguments, or what follows `npx`, with that word. */
export function toolCallOf(argv: string[], cwd: string): ToolCall | undefined {
  const isThroughNpx = argv[0] === 'npx';
  const [name = '', ...words] = isThroughNpx ? argv.slice(1) : argv;
  const program = path.resolve(cwd, isThroughNpx ? 'node_modules/.bin' : '', name);
  const script = fs.existsSync(program) ? fs.realpathSync(program) : '';
  if (script.endsWith('/typescript/bin/tsc')) {
    return {tool: 'typescript', script, words};
  }
  const isPreview = words[0] === 'still' || words[0] === 'compositions';
  if (script.endsWith('/@remotion/cli/remotion-cli.js') && isPreview) {
    return {tool: 'remotion', script, words};
  }
  return undefined;
}
