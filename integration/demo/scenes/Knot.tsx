import React from 'react';
import {ThreeCanvas} from '@remotion/three';
import {ShieldCheck} from 'lucide-react';
import {AbsoluteFill, useCurrentFrame} from 'remotion';
import {Subtitle} from '../Subtitle.tsx';

export const Knot: React.FC = () => {
  const turn = useCurrentFrame() / 25;
  return (
    <AbsoluteFill style={{background: 'linear-gradient(120deg, #0b1026, #312e81)', color: 'white'}}>
      <AbsoluteFill style={{left: 1020, top: 70}}>
        <ThreeCanvas width={800} height={800} camera={{position: [0, 0, 6], fov: 45}}>
          <ambientLight intensity={0.7} />
          <directionalLight position={[3, 4, 5]} intensity={3} />
          <mesh rotation={[turn / 2, turn, 0]}>
            <torusKnotGeometry args={[1.2, 0.38, 160, 24]} />
            <meshStandardMaterial color="#f97316" roughness={0.35} />
          </mesh>
        </ThreeCanvas>
      </AbsoluteFill>
      <AbsoluteFill style={{left: 140, top: 190, gap: 24}}>
        <ShieldCheck size={150} color="#a5b4fc" />
        <div style={{fontFamily: 'Bebas Neue', fontSize: 200, lineHeight: 1}}>Locked down</div>
        <div style={{font: '300 60px Montserrat'}}>WebGL, fonts and icons</div>
        <div style={{font: '500 48px "JetBrains Mono"', color: '#a5b4fc'}}>network: none</div>
      </AbsoluteFill>
      <Subtitle words={['ネットワーク', 'なしで', '動画を', '描画']} />
    </AbsoluteFill>
  );
};
