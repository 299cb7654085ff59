import React from 'react';
import {AbsoluteFill, Composition, Easing, interpolate, useCurrentFrame} from 'remotion';

const Main: React.FC = () => {
  const arrived = interpolate(useCurrentFrame(), [0, 45], [0, 1], {
    easing: Easing.out(Easing.cubic),
    extrapolateRight: 'clamp',
  });

  return (
    <AbsoluteFill
      style={{
        alignItems: 'center',
        justifyContent: 'center',
        background: 'radial-gradient(circle at center, #7c3aed 0%, #1e0a45 75%)',
      }}
    >
      <h1
        style={{
          color: 'white',
          fontFamily: '"Liberation Sans", sans-serif',
          fontSize: 180,
          opacity: arrived,
          transform: `translateY(${(1 - arrived) * 60}px)`,
        }}
      >
        ReelBolt
      </h1>
    </AbsoluteFill>
  );
};

export const Root: React.FC = () => (
  <Composition id="Main" component={Main} width={1920} height={1080} fps={30} durationInFrames={180} />
);

// Remotion's own starter projects import it by this name.
export const RemotionRoot: React.FC = Root;
