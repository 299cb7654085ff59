// How much of the sandbox's memory is in use.
import fs from 'node:fs';
import os from 'node:os';

/** These are the files of cgroup v2 and v1. */
const STATISTICS = ['/sys/fs/cgroup/memory.stat', '/sys/fs/cgroup/memory/memory.stat'];

export function memoryOfSandbox(): number {
  return Math.min(process.constrainedMemory() || Infinity, os.totalmem());
}

/** It is 0 where the kernel does not say. Cached files do not count, because the kernel drops those by itself. */
export function shareOfMemoryInUse(): number {
  const file = STATISTICS.find((candidate) => fs.existsSync(candidate));
  const statistics = file ? fs.readFileSync(file, 'utf8') : '';
  const counts = [...statistics.matchAll(/^(?:anon|rss|shmem) (\d+)$/gm)];
  return counts.reduce((sum, [, bytes]) => sum + Number(bytes), 0) / memoryOfSandbox();
}
