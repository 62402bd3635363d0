"""An SSH agent that signs as a FIDO token does, after OpenSSH's PROTOCOL.u2f and PROTOCOL.key."""

import base64
import contextlib
import socketserver
import threading
from hashlib import sha256

from asyncssh.packet import SSHPacket, String, UInt32
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

_KIND, _APPLICATION = "sk-ssh-ed25519@openssh.com", b"ssh:"
_FAILURE, _LIST, _LISTING, _SIGN, _SIGNATURE = (bytes([number]) for number in (5, 11, 12, 13, 14))
_TOUCHED = b"\1"


@contextlib.contextmanager
def security_key_agent(socket, key_file):
    """Write the key's files, which cannot sign without the token, and yield the variables that lead to the agent."""
    token = Ed25519PrivateKey.generate()
    public = String(_KIND) + String(token.public_key().public_bytes_raw()) + String(_APPLICATION)
    _write_files(key_file, public)

    def answer(request):
        if request[:1] == _LIST:
            return _LISTING + UInt32(1) + String(public) + String("token")
        if request[:1] != _SIGN:
            return _FAILURE
        fields, state = SSHPacket(request[1:]), _TOUCHED + UInt32(1)
        fields.get_string()
        signed = token.sign(sha256(_APPLICATION).digest() + state + sha256(fields.get_string()).digest())
        return _SIGNATURE + String(String(_KIND) + String(signed) + state)

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            while size := int.from_bytes(self.rfile.read(4)):
                self.wfile.write(String(answer(self.rfile.read(size))))

    with socketserver.ThreadingUnixStreamServer(str(socket), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield {"SSH_AUTH_SOCK": str(socket)}
        finally:
            server.shutdown()


def _write_files(path, public):
    private = UInt32(0) * 2 + public + _TOUCHED + String("handle") + String("") * 2
    private += bytes(range(1, 1 + -len(private) % 8))
    whole = b"openssh-key-v1\0" + String("none") * 2 + String("") + UInt32(1) + String(public) + String(private)
    label = "OPENSSH PRIVATE KEY-----\n"
    path.write_text(f"-----BEGIN {label}{base64.encodebytes(whole).decode()}-----END {label}")
    path.chmod(0o600)
    path.with_suffix(".pub").write_text(f"{_KIND} {base64.b64encode(public).decode()}\n")
