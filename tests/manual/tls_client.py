"""Connects to a local port with the manual's certificates, verifying as Python 3.13's default context does."""

import socket
import ssl
import sys

context = ssl.create_default_context(cafile="ca.pem")
context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
context.load_cert_chain("worker.pem", "worker.key")
with (
    socket.create_connection(("127.0.0.1", int(sys.argv[1])), timeout=60) as connection,
    context.wrap_socket(connection, server_hostname="broker.example.com") as tls,
):
    tls.sendall(b"ping\n")
    reply = tls.makefile().readline().strip()
if reply != "+PONG":
    sys.exit(f"expected +PONG, found {reply!r}")
