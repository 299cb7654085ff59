// Gives each new webpack compiler the cache entries of the earlier ones, as the cache on disk does for the CLI.

/** Webpack asks its caches in the order of their stages, and its own cache in memory has -10. */
const FIRST_CACHE = {name: 'preview', stage: -20};

type OnFound = (data: unknown, done: () => void) => void;

export interface CachingCompiler {
  cache: {
    hooks: {
      store: {tap(options: object, callback: (id: string, etag: unknown, data: unknown) => void): void};
      get: {tap(options: object, callback: (id: string, etag: unknown, onFound: OnFound[]) => unknown): void};
    };
  };
}

interface Config {
  cache?: false | object;
  plugins: unknown[];
}

export class MemoryCache {
  private readonly entries = new Map<string, {etag: unknown; data: unknown}>();

  /** Only the first build uses the cache on disk. It fills one that is missing, but an update would take seconds. */
  addTo<Own extends Config>(config: Own, isOnDisk: boolean): Own {
    if (!config.cache) {
      return config;
    }
    const cache = this.entries.size === 0 ? {...config.cache, readonly: isOnDisk} : {type: 'memory'};
    return {...config, cache, plugins: [...config.plugins, this]};
  }

  apply({cache: {hooks}}: CachingCompiler): void {
    hooks.store.tap(FIRST_CACHE, (id, etag, data) => {
      this.entries.set(id, {etag, data});
    });
    hooks.get.tap(FIRST_CACHE, (id, etag, onFound) => {
      const entry = this.entries.get(id);
      // An etag may be an object that computes its text when it is first asked.
      if (entry && (entry.etag === etag || String(entry.etag) === String(etag))) {
        return entry.data;
      }
      onFound.push((data, done) => {
        if (data !== undefined && data !== null) {
          this.entries.set(id, {etag, data});
        }
        done();
      });
      return undefined;
    });
  }
}
