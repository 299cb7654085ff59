// Servers on a sandbox's loopback, for the tests and benchmarks of ports.
const fs = require("node:fs");
const net = require("node:net");

const host = process.argv[2] ?? "127.0.0.1";
const zeros = Buffer.alloc(1 << 20);

function listen(port, address, serve) {
  const server = net.createServer({ allowHalfOpen: true }, (socket) => serve(socket.on("error", () => {})));
  return new Promise((resolve) => server.on("error", resolve).listen(port, address, resolve));
}

function sendGibibyte(socket) {
  let left = 1024;
  const fill = () => {
    while (left-- > 0) if (!socket.write(zeros)) return;
    socket.end();
  };
  socket.on("drain", fill);
  fill();
}

Promise.all([
  listen(7001, host, (socket) => socket.pipe(socket)),
  listen(7002, "::1", (socket) => socket.end("over IPv6")),
  listen(7003, host, sendGibibyte),
  listen(7004, host, (socket) => socket.pause()),
]).then(() => fs.writeFileSync("listening", ""));
