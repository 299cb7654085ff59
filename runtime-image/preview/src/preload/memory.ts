// Fits a render into the sandbox's memory, whichever program has started it.
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import {browserProfileIn, onLaunch, OTHER_BROWSERS} from '../launches';
import {memoryOfSandbox} from '../memory-use';
import {withEncoderThreads} from './encoder';
import {reportPressureTo} from './pressure';

/** The browser, the decoders and the encoder need the rest. */
const FRAME_CACHE_SHARE = 1 / 8;
/** The compositor takes its settings as JSON. Given no size, it takes half of the host's free memory. */
const UNSIZED_FRAME_CACHE = /^({.*"maximum_frame_cache_size_in_bytes":)null/;

export function withFrameCacheSize(argv: string[], memoryBytes: number): string[] {
  const size = Math.floor(memoryBytes * FRAME_CACHE_SHARE);
  return argv.map((word) => word.replace(UNSIZED_FRAME_CACHE, (_all, start: string) => `${start}${size}`));
}

/** The server ends its workers when it sees the file. */
function announceBrowser(processId: number): void {
  try {
    fs.mkdirSync(OTHER_BROWSERS, {recursive: true});
    fs.writeFileSync(path.join(OTHER_BROWSERS, String(processId)), '');
  } catch {
    // If /tmp is full, the kernel still ends the workers first at the memory limit.
  }
}

export function manageMemory(): void {
  onLaunch({
    before(argv) {
      const sizeOfSandbox = () => ({cores: os.availableParallelism(), memoryBytes: memoryOfSandbox()});
      return withEncoderThreads(withFrameCacheSize(argv, memoryOfSandbox()), sizeOfSandbox);
    },
    after(argv, child) {
      const profile = browserProfileIn(argv);
      if (child.pid && profile && !process.env.SANDBOX_PREVIEW_WORKER) {
        announceBrowser(child.pid);
        reportPressureTo(child, profile);
      }
    },
  });
}
