import {readFileSync} from 'node:fs';
import {SandboxError} from './error.js';

export function daemonUrl(given?: string): string {
  const url = (given ?? process.env.SANDBOX_URL)?.trim() || 'http://127.0.0.1:8080';
  return (url.includes('://') ? url : `http://${url}`).replace(/\/+$/, '');
}

export function apiToken(given?: string): string {
  const {SANDBOX_API_TOKEN, SANDBOX_API_TOKEN_FILE, SANDBOX_RUN_TOKEN} = process.env;
  const fromFile = () => SANDBOX_API_TOKEN_FILE && readFileSync(SANDBOX_API_TOKEN_FILE, 'utf8');
  const token = (given || SANDBOX_API_TOKEN || fromFile() || SANDBOX_RUN_TOKEN)?.trim();
  if (!token) throw new SandboxError({error: "set SANDBOX_API_TOKEN to the daemon's token"});
  // `fetch` would quote such a token in its own error.
  if (/[^ -~]/.test(token)) throw new SandboxError({error: 'the token has a character that no HTTP header can hold'});
  return token;
}
