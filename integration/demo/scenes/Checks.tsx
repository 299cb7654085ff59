import React from 'react';
import {Lottie} from '@remotion/lottie';
import {AbsoluteFill} from 'remotion';
import {Subtitle} from '../Subtitle.tsx';
import tick from './tick.json';

export const Checks: React.FC = () => (
  <AbsoluteFill style={{background: '#f8fafc', color: '#0f172a', alignItems: 'center', paddingTop: 110}}>
    <Lottie animationData={tick} style={{width: 500, height: 500}} />
    <div style={{font: '800 130px Montserrat'}}>Rendered</div>
    <Subtitle words={['型検査も', '描画も', '完了']} />
  </AbsoluteFill>
);
