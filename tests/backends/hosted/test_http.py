"""Connections: keep-alive probes and private certificate authorities."""

import asyncio
import socket
import ssl
import subprocess

import pytest
from aiohttp import web

from pipeline.backends.failure import Failure
from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.backends.hosted.http import RequestSender, open_session
from pipeline.backends.model_entry import HostedModel
from tests.support.hosted_calls import PROMPT, call
from tests.support.server import numbered


def test_silent_calls_are_kept_alive(server):
    async def options_in_use():
        async with open_session() as session:
            await RequestSender(
                session, Endpoint(HostedModel(**model), None).request(PROMPT, 9)
            ).call(1)
            (((protocol, _), *_),) = session.connector._conns.values()
            return protocol.transport.get_extra_info("socket").getsockopt(
                socket.SOL_SOCKET, socket.SO_KEEPALIVE
            )

    model = server.model("m", lambda call: "red")
    assert asyncio.run(options_in_use())


def test_a_private_ca_is_named_as_the_cause_and_works_through_ssl_cert_file(alone, server):
    key, certificate = alone.folder / "key.pem", alone.folder / "ca.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=own"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    server._run(web.TCPSite(server._runner, "127.0.0.1", 0, ssl_context=context).start())
    model = server.model("m", numbered()) | {
        "base_url": f"https://127.0.0.1:{server._runner.addresses[1][1]}/v1"
    }
    with pytest.raises(Failure, match="set SSL_CERT_FILE"):
        call(model)
    alone.write([model], samples=2)
    alone.environment["SSL_CERT_FILE"] = str(certificate)
    alone.sweep()
