// Gives Remotion's ffmpeg as many threads as the sandbox can use. By itself it counts the host's cores, and each thread
// holds frames of its own, so on a large host it takes over a gigabyte for 1080p.
import path from 'node:path';

export interface SandboxSize {
  /** The cores that the sandbox's CPU limit amounts to. */
  cores: number;
  memoryBytes: number;
}

/** This is x264's own rule, so a video has the bytes that it would have on a machine of the sandbox's size. */
const THREADS_PER_CORE = 1.5;
/** Without a CPU limit, this keeps the encoder within the memory that the browser and the compositor leave. */
const MEMORY_PER_THREAD = 256 * 1024 * 1024;

/** Returns any other command line as it is, and also one that names its threads. */
export function withEncoderThreads(argv: string[], sizeOfSandbox: () => SandboxSize): string[] {
  const [program = '', ...options] = argv;
  const isRemotions = path.basename(program) === 'ffmpeg' && path.basename(path.dirname(program)).startsWith('compositor-');
  if (!isRemotions || !options.includes('-c:v') || options.includes('-threads')) {
    return argv;
  }
  const {cores, memoryBytes} = sizeOfSandbox();
  const threads = String(Math.max(1, Math.floor(Math.min(cores * THREADS_PER_CORE, memoryBytes / MEMORY_PER_THREAD))));
  // An option applies to the file that follows it, and the last word is the video.
  return [program, '-filter_threads', threads, ...options.slice(0, -1), '-threads', threads, ...options.slice(-1)];
}
