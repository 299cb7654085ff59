// Importing this first makes Node reuse the bytecode of Remotion's modules that was saved when the image was built.
// Node compares each module with the source that it was compiled from, so an edited one is compiled again.
import Module from 'node:module';
import path from 'node:path';

// A project may bring a Node that is older than this function.
Module.enableCompileCache?.(path.join(__dirname, '../../compile-cache'));
