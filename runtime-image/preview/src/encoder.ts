// Makes ffmpeg encode a video while its frames are captured, in the time that the browser leaves idle.
// The file's bytes stay the same.
import os from 'node:os';
import {load} from './remotion';

/** By default ffmpeg reads 5 MB of frames before it encodes one, although Remotion names their format, size and rate. */
const SMALLEST_PROBE = ['-probesize', '32'];
/** The browser's processes wait for each other on every frame, so they go first. */
const ENCODER_NICENESS = 5;

interface EncoderOptions {
  ffmpegOverride(call: {type: string; args: string[]}): string[];
}

interface EncoderStarter {
  prespawnFfmpeg(options: EncoderOptions): {task: {pid?: number}};
}

/** An option applies to the next input, and a project's own override may have put another one before the frames. */
export function withSmallestProbe(args: string[]): string[] {
  const firstInput = args[args.indexOf('-i') + 1];
  return firstInput === '-' ? [...SMALLEST_PROBE, ...args] : args;
}

export function encodeWhileCapturing(root: string): void {
  const starter = load<EncoderStarter>(root, '@remotion/renderer/dist/prespawn-ffmpeg.js');
  const start = starter.prespawnFfmpeg;
  starter.prespawnFfmpeg = (options) => {
    const encoder = start({...options, ffmpegOverride: (call) => withSmallestProbe(options.ffmpegOverride(call))});
    try {
      os.setPriority(encoder.task.pid ?? -1, ENCODER_NICENESS);
    } catch {
      // It has failed to start, which Remotion reports, or the whole render already has a lower priority.
    }
    return encoder;
  };
}
