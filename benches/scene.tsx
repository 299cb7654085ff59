import React from 'react';
import {AbsoluteFill, Composition, spring, useCurrentFrame, useVideoConfig} from 'remotion';

const WORDS: string[] = ['Fresh', 'for', 'every', 'run'];

const Main: React.FC = () => {
  const frame = useCurrentFrame();
  const {fps} = useVideoConfig();

  return (
    <AbsoluteFill
      style={{
        flexDirection: 'row',
        alignItems: 'center',
        justifyContent: 'center',
        gap: 44,
        background: `linear-gradient(${110 + frame / 3}deg, #1e0a45, #7c3aed)`,
        color: 'white',
        font: 'bold 170px "Liberation Sans", sans-serif',
      }}
    >
      {WORDS.map((word, index) => {
        const arrived = spring({frame: frame - index * 12, fps, config: {damping: 14}});
        return (
          <span key={word} style={{opacity: arrived, transform: `translateY(${(1 - arrived) * 120}px)`}}>
            {word}
          </span>
        );
      })}
    </AbsoluteFill>
  );
};

export const RemotionRoot: React.FC = () => (
  <Composition id="Main" component={Main} width={1920} height={1080} fps={30} durationInFrames={180} />
);
