export default function Lazy() {
  return <h1 style={{color: 'purple'}}>loaded late</h1>;
}
