// What a worker tells the server. The server sends it nothing but a command's arguments.

export type Ending =
  | {type: 'exit'; code: number}
  | {type: 'step-aside'; reason: string}
  /** A package that the worker has loaded has changed since. */
  | {type: 'outdated'};

export type WorkerMessage = Ending | {type: 'output'; stream: 'stdout' | 'stderr'; text: string};
