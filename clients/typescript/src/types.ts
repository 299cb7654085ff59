import type {components} from './wire.js';

/** The API's bodies by their names in the OpenAPI document, such as `Wire['Sandbox']`. */
export type Wire = components['schemas'];

export interface Abortable {
  signal?: AbortSignal;
}
