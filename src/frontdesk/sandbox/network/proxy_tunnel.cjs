// Node.js 26 fails a request with "socket hang up" if its socket has unread bytes when it is assigned. A proxy agent,
// such as pnpm's, starts the TLS handshake before that, so the bytes may be just the server's half of the handshake.
if (require("module").builtinModules.includes("_http_agent")) {
  const agentModule = require("_http_agent");
  const { hasPendingRead } = agentModule;
  if (hasPendingRead) {
    agentModule.hasPendingRead = (socket) => !(socket.encrypted && !socket._secureEstablished) && hasPendingRead(socket);
  }
}
