// A small npm registry. Any name but `absent` exists in versions 1.0.0 and 2.0.0, and exports its
// own name and version. It ends when a file named `stop` appears, or after five minutes.
const {execFileSync} = require('child_process');
const fs = require('fs');
const http = require('http');

function tarball(name, version) {
  const folder = fs.mkdtempSync('/tmp/package-');
  fs.mkdirSync(`${folder}/package`);
  fs.writeFileSync(`${folder}/package/package.json`, JSON.stringify({name, version}));
  fs.writeFileSync(`${folder}/package/index.js`, `module.exports = "${name} ${version}";`);
  return execFileSync('tar', ['-C', folder, '--mtime=@0', '--sort=name', '-cz', 'package']);
}

function answer(request, response) {
  const [, name, , file] = request.url.split('/').map(decodeURIComponent);
  if (name === 'absent') return response.writeHead(404).end('{}');
  if (file) return response.end(tarball(name, file.replace('.tgz', '')));
  const release = (version) => [version, {name, version, dist: {tarball: `http://${request.headers.host}/${encodeURIComponent(name)}/-/${version}.tgz`}}];
  response.end(JSON.stringify({name, 'dist-tags': {latest: '2.0.0'}, versions: Object.fromEntries(['1.0.0', '2.0.0'].map(release))}));
}

http.createServer(answer).listen(process.argv[1] ?? 4873, () => fs.writeFileSync('.npmrc', 'registry=http://127.0.0.1:4873/\n'));
setInterval(() => (fs.existsSync('stop') || process.uptime() > 300) && process.exit(), 50);
process.on('SIGTERM', () => process.exit());
