import React from 'react';
import {loadFont} from '@remotion/google-fonts/PlayfairDisplay';
import {AbsoluteFill, spring, useCurrentFrame, useVideoConfig} from 'remotion';
import {Subtitle} from '../Subtitle.tsx';

const {fontFamily: serif} = loadFont();

export const Title: React.FC = () => {
  const arrived = spring({frame: useCurrentFrame(), fps: useVideoConfig().fps, config: {damping: 14}});
  return (
    <AbsoluteFill style={{background: 'linear-gradient(120deg, #1e0a45, #7c3aed)', color: 'white'}}>
      <AbsoluteFill style={{alignItems: 'center', justifyContent: 'center', opacity: arrived}}>
        <div style={{fontFamily: 'Bebas Neue', fontSize: 260, transform: `translateY(${(1 - arrived) * 120}px)`}}>
          Fresh for every run
        </div>
        <div style={{fontFamily: serif, fontStyle: 'italic', fontSize: 84}}>and never cold</div>
      </AbsoluteFill>
      <Subtitle words={['実行', 'ごとに', '新しい', 'サンドボックス']} />
    </AbsoluteFill>
  );
};
