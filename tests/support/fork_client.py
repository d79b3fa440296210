"""Runs a `frontdesk` command on `fork_server.py`. Usage: `python -I -S fork_client.py SOCKET_PATH [ARGUMENT]...`.

It uses only low-level modules, because importing `os` and `socket` would double its start-up time.
"""

import _socket
import marshal
import posix
import sys

if __name__ == "__main__":
    connection = _socket.socket(_socket.AF_UNIX)
    connection.connect(sys.argv[1])
    standard_descriptors = b"".join(descriptor.to_bytes(4, sys.byteorder) for descriptor in range(3))
    connection.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, standard_descriptors)])
    connection.sendall(marshal.dumps((sys.argv[2:], posix.getcwd(), posix.environ)))
    # Wait for the server to close its side, because it takes an earlier disconnect as a request to kill the command.
    exit_code = int(connection.recv(8, _socket.MSG_WAITALL))
    if exit_code < 0:
        posix.kill(posix.getpid(), -exit_code)
    posix._exit(exit_code)
