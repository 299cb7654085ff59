import React from 'react';
import {TransitionSeries, linearTiming} from '@remotion/transitions';
import {fade} from '@remotion/transitions/fade';
import {slide} from '@remotion/transitions/slide';
import {wipe} from '@remotion/transitions/wipe';
import {Checks} from './scenes/Checks.tsx';
import {Footage} from './scenes/Footage.tsx';
import {Knot} from './scenes/Knot.tsx';
import {Title} from './scenes/Title.tsx';

const SCENE_FRAMES = 45;
const TRANSITION_FRAMES = 10;
const timing = linearTiming({durationInFrames: TRANSITION_FRAMES});

export const filmLength = (scenes: number): number => scenes * SCENE_FRAMES - (scenes - 1) * TRANSITION_FRAMES;

export const Film: React.FC<{footage: boolean}> = ({footage}) => (
  <TransitionSeries>
    <TransitionSeries.Sequence durationInFrames={SCENE_FRAMES}>
      <Title />
    </TransitionSeries.Sequence>
    <TransitionSeries.Transition presentation={slide()} timing={timing} />
    <TransitionSeries.Sequence durationInFrames={SCENE_FRAMES}>
      <Knot />
    </TransitionSeries.Sequence>
    <TransitionSeries.Transition presentation={wipe()} timing={timing} />
    <TransitionSeries.Sequence durationInFrames={SCENE_FRAMES}>
      <Checks />
    </TransitionSeries.Sequence>
    {footage && <TransitionSeries.Transition presentation={fade()} timing={timing} />}
    {footage && (
      <TransitionSeries.Sequence durationInFrames={SCENE_FRAMES}>
        <Footage />
      </TransitionSeries.Sequence>
    )}
  </TransitionSeries>
);
