// Notices when files have changed.
import fs from 'node:fs';
import path from 'node:path';

/** The kernel's clock for files moves in steps, so two changes this close may get the same time. */
const CLOCK_STEP_MS = 20;

interface FileState {
  /** A program can set a file's size and modification time, but not its inode's change time. */
  version: string;
  modifiedAt?: number;
  changedAt?: number;
}

function stateOf(file: string): FileState {
  try {
    const stats = fs.statSync(file, {throwIfNoEntry: false});
    if (!stats) {
      return {version: 'absent'};
    }
    // A folder's times change with each file that is written into it, such as a still.
    if (stats.isDirectory()) {
      return {version: `folder ${stats.ino}`};
    }
    return {version: `${stats.ino} ${stats.ctimeMs}`, modifiedAt: stats.mtimeMs, changedAt: stats.ctimeMs};
  } catch (error) {
    return {version: String(error)};
  }
}

export function versionOf(file: string): string {
  return stateOf(file).version;
}

export function filesBelow(folder: string): string[] {
  const isFolder = versionOf(folder).startsWith('folder');
  const names = isFolder ? fs.readdirSync(folder, {recursive: true, encoding: 'utf8'}) : [];
  return names.map((name) => path.join(folder, name));
}

export interface Change {
  file: string;
  keptModificationTime: boolean;
}

/** The state of files that a tool has read, or has looked for. */
export class Snapshot {
  private readonly states = new Map<string, FileState>();

  /** A file that has changed since `readSince` may have been read before or after that, so it counts as changed. */
  constructor(files: Iterable<string>, readSince: number) {
    for (const file of files) {
      const state = stateOf(file);
      const isUncertain = (state.changedAt ?? 0) > readSince - CLOCK_STEP_MS;
      this.states.set(file, isUncertain ? {...state, version: 'uncertain'} : state);
    }
  }

  has(file: string): boolean {
    return this.states.has(file);
  }

  changes(): Change[] {
    return [...this.states].flatMap(([file, before]) => {
      const now = stateOf(file);
      return now.version === before.version ? [] : [{file, keptModificationTime: now.modifiedAt === before.modifiedAt}];
    });
  }
}
