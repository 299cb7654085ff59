// Keeps the last bundle of packages in a file too, so that a render, or a worker that replaces another, starts with it.
import fs from 'node:fs';
import path from 'node:path';
import v8 from 'node:v8';
import {isCurrent, type PackageSnapshot} from '../files';

/** `/tmp` is in memory, so a larger bundle is kept only by the process that made it. */
const MAX_FILE_BYTES = 32 << 20;
export const KEPT_PACKAGES_FOLDER = '/tmp/.preview-packages';

export interface Kept {
  /** The modules that were bundled, as JSON. */
  key: string;
  /** The content of each file, by its name in the bundle's folder. */
  files: Map<string, Uint8Array>;
  snapshot: PackageSnapshot;
}

export class KeptPackages {
  private last: Kept | undefined;
  private readonly file: string;

  constructor(private readonly folder: string) {
    this.file = path.join(folder, 'bundle');
  }

  /** Returns the bundle of these modules, if nothing that it was made from has changed since. */
  find(key: string): Kept | undefined {
    const isUsable = (kept: Kept | undefined): boolean => kept?.key === key && isCurrent(kept.snapshot);
    if (isUsable(this.last)) {
      return this.last;
    }
    try {
      const stored = v8.deserialize(fs.readFileSync(this.file)) as Kept;
      this.last = isUsable(stored) ? stored : undefined;
    } catch {
      // There is none yet, or a command has put something else there.
      this.last = undefined;
    }
    return this.last;
  }

  keep(kept: Kept): void {
    this.last = kept;
    const content = v8.serialize(kept);
    if (content.length > MAX_FILE_BYTES) {
      return;
    }
    const unfinished = `${this.file}.${process.pid}`;
    try {
      fs.mkdirSync(this.folder, {recursive: true});
      fs.writeFileSync(unfinished, content);
      fs.renameSync(unfinished, this.file);
    } catch {
      // The folder may be full. The next process then bundles again.
      fs.rm(unfinished, {force: true}, () => undefined);
    }
  }
}
