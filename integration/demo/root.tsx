import React from 'react';
import {Composition} from 'remotion';
import {Film, filmLength} from './Film.tsx';

const FORMAT = {width: 1920, height: 1080, fps: 30};

// `Main` ends with footage, which must be staged as public/clip.mp4. `Short` needs no media.
export const Root: React.FC = () => (
  <>
    <Composition id="Main" component={Film} {...FORMAT} durationInFrames={filmLength(4)} defaultProps={{footage: true}} />
    <Composition id="Short" component={Film} {...FORMAT} durationInFrames={filmLength(3)} defaultProps={{footage: false}} />
  </>
);
