import React from 'react';
import {AbsoluteFill, OffthreadVideo, staticFile} from 'remotion';
import {Subtitle} from '../Subtitle.tsx';

export const Footage: React.FC = () => (
  <AbsoluteFill>
    <OffthreadVideo src={staticFile('clip.mp4')} style={{width: '100%'}} />
    <Subtitle words={['映像と', '音声も', 'そのまま']} />
  </AbsoluteFill>
);
