import React from 'react';
import {Freeze, Loop, Sequence, Series, interpolateColors, random, spring, useCurrentFrame} from 'remotion';

enum Side {
  Left,
  Right,
}

class Counter {
  static made = 0;
  #count = 2;
  next = (): number => (this.#count *= ++Counter.made + 1);
}
const counted = new Counter().next();

const Frame = () => <p style={{color: interpolateColors(useCurrentFrame(), [0, 20], ['red', 'blue'])}}>{useCurrentFrame()}</p>;

export const Syntax = () => <p>{`${Side[Side.Right]} ${counted} ${10n ** 20n} ${'a-b'.replaceAll('-', '+')}`}</p>;
export const Environment = () => <p>{`${process.env.NODE_ENV} ${process.env.REMOTION_WORD} ${process.env.FROM_FILE}`}</p>;
export const Random = () => <p>{[1, 2, 3].map((seed) => `${random(seed).toFixed(5)} `)}</p>;
export const Spring = () => <div style={{flex: spring({frame: useCurrentFrame(), fps: 60}) / 2, background: 'green'}} />;
export const Effects = () => <p style={{filter: 'blur(1px) drop-shadow(4px 4px 4px red)', rotate: '9deg'}}>effects</p>;

export const Sequences = () => (
  <Series>
    <Series.Sequence durationInFrames={3}>first</Series.Sequence>
    <Series.Sequence durationInFrames={27}>
      <Loop durationInFrames={4}>
        <Frame />
      </Loop>
      <Sequence style={{left: 100}}>
        <Freeze frame={17}>
          <Frame />
        </Freeze>
      </Sequence>
    </Series.Sequence>
  </Series>
);

export const Canvas = () => {
  const draw = React.useCallback((canvas: HTMLCanvasElement | null) => canvas?.getContext('2d')?.fillText('canvas', 20, 40), []);
  return <canvas ref={draw} />;
};
