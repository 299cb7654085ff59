import {Horse} from '@phosphor-icons/react';
import {animated} from '@react-spring/web';
import {RoundedBox} from '@react-three/drei';
import {loadFont} from '@remotion/google-fonts/Lobster';
import {noise2D} from '@remotion/noise';
import {evolvePath} from '@remotion/paths';
import {Star} from '@remotion/shapes';
import {ThreeCanvas} from '@remotion/three';
import {TransitionSeries, linearTiming} from '@remotion/transitions';
import {wipe} from '@remotion/transitions/wipe';
import * as d3 from 'd3';
import {motion} from 'framer-motion';
import gsap from 'gsap';
import {Rocket} from 'lucide-react';
import {AbsoluteFill, useCurrentFrame} from 'remotion';
import {z} from 'zod';

const CURVE = d3.line().curve(d3.curveBasis)([[0, 170], [100, 0], [200, 170], [320, 20]]) ?? '';

export const Three = () => (
  <ThreeCanvas width={320} height={180}>
    <directionalLight position={[1, 2, 3]} intensity={3} />
    <RoundedBox args={[3, 3, 3]} rotation={[0.5, useCurrentFrame() / 9, 0]}>
      <meshStandardMaterial color="orange" />
    </RoundedBox>
  </ThreeCanvas>
);

export const Chart = () => (
  <svg viewBox="0 0 320 180">
    <path d={CURVE} fill="none" stroke="black" {...evolvePath(0.7, CURVE)} />
  </svg>
);

export const Transition = () => (
  <TransitionSeries>
    <TransitionSeries.Sequence durationInFrames={20}>before</TransitionSeries.Sequence>
    <TransitionSeries.Transition presentation={wipe()} timing={linearTiming({durationInFrames: 18})} />
    <TransitionSeries.Sequence durationInFrames={28}>
      <AbsoluteFill style={{background: 'gold'}} />
    </TransitionSeries.Sequence>
  </TransitionSeries>
);

export const Icons = () => <p>{[<Rocket key="a" size={90} />, <Horse key="b" size={90} weight="duotone" />]}</p>;
export const Shape = () => <Star points={7} innerRadius={40} outerRadius={80 + noise2D('seed', 1, 2)} fill="navy" />;
export const Motion = () => <motion.p style={{x: 40, rotate: 12}}>motion</motion.p>;
export const ReactSpring = () => <animated.p style={{x: 60, opacity: 0.5}}>spring</animated.p>;
export const Gsap = () => <p>{gsap.parseEase('bounce.out')(0.3)}</p>;
export const Zod = () => <p>{z.enum(['a', 'b']).options.join(' or ')}</p>;

export const GoogleFont = () => <p style={{fontFamily: loadFont().fontFamily}}>Lobster</p>;
