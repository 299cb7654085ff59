/// <reference lib="esnext.disposable" preserve="true" />

export {Client, type ClientOptions, type RunFilter} from './client.js';
export {Command, type Listeners, type Result} from './command.js';
export {SandboxError} from './error.js';
export type {CommandEvent, Exit} from './events.js';
export {Files} from './files.js';
export type {CommandOptions, CreateOptions, StartOptions} from './options.js';
export {Sandbox} from './sandbox.js';
export type {Abortable, Wire} from './types.js';
