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

/** The state of some files of packages, and of all that decides which files an import finds. */
export interface PackageSnapshot {
  changeTimes: Map<string, number | undefined>;
  changedWhileRead: boolean;
}

/** `readSince` is when the reading of the files began. A linked package's files are outside `root`'s node_modules. */
export function snapshotOf(root: string, files: Iterable<string>, readSince: number): PackageSnapshot {
  const changeTimes = new Map<string, number | undefined>();
  const holdsProject = (folder: string): boolean => `${root}/`.startsWith(path.join(folder, '/'));
  for (const file of files) {
    changeTimes.set(file, changeTimeOf(file));
    let folder = path.dirname(file);
    while (!holdsProject(folder) && !changeTimes.has(folder)) {
      const manifest = path.join(folder, 'package.json');
      changeTimes.set(folder, changeTimeOf(folder));
      changeTimes.set(manifest, changeTimeOf(manifest));
      folder = path.dirname(folder);
    }
  }
  const times = [...changeTimes.values()];
  return {changeTimes, changedWhileRead: times.some((time) => time !== undefined && time > readSince - CLOCK_STEP_MS)};
}

export function isCurrent({changeTimes, changedWhileRead}: PackageSnapshot): boolean {
  return !changedWhileRead && [...changeTimes].every(([file, time]) => changeTimeOf(file) === time);
}
