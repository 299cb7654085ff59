// Reads files that may be absent, and notices when files have changed.
import fs from 'node:fs';
import path from 'node:path';

/** The kernel's clock for files moves in steps, so two changes this close may get the same time. */
const CLOCK_STEP_MS = 20;

export function readIfPresent(file: string): string | undefined {
  return fs.existsSync(file) ? fs.readFileSync(file, 'utf8') : undefined;
}

export function installedVersion(root: string, name: string): string | undefined {
  const manifest = readIfPresent(path.join(root, 'node_modules', name, 'package.json'));
  return manifest && (JSON.parse(manifest) as {version?: string}).version;
}

/** A program can set a file's size and modification time, but not its inode's change time. */
function changeTimeOf(file: string): number | undefined {
  return fs.statSync(file, {throwIfNoEntry: false})?.ctimeMs;
}

export function changeTimesBelow(folder: string): (number | undefined)[] {
  const names = fs.existsSync(folder) ? fs.readdirSync(folder, {recursive: true, encoding: 'utf8'}) : [];
  return names.map((name) => changeTimeOf(path.join(folder, name)));
}

/** The state of some files in node_modules, and of all that decides which files an import finds. */
export class PackageSnapshot {
  private readonly changeTimes = new Map<string, number | undefined>();
  private readonly changedWhileRead: boolean;

  /** `readSince` is when the reading of the files began. */
  constructor(files: Iterable<string>, readSince: number) {
    for (const file of files) {
      this.changeTimes.set(file, changeTimeOf(file));
      let folder = path.dirname(file);
      while (folder.includes('/node_modules') && !this.changeTimes.has(folder)) {
        const manifest = path.join(folder, 'package.json');
        this.changeTimes.set(folder, changeTimeOf(folder));
        this.changeTimes.set(manifest, changeTimeOf(manifest));
        folder = path.dirname(folder);
      }
    }
    const times = [...this.changeTimes.values()];
    this.changedWhileRead = times.some((time) => time !== undefined && time > readSince - CLOCK_STEP_MS);
  }

  isCurrent(): boolean {
    return !this.changedWhileRead && [...this.changeTimes].every(([file, time]) => changeTimeOf(file) === time);
  }
}
