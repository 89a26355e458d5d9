"""A stock Firefox, driven over WebDriver BiDi. Playwright needs a build of its own."""

import asyncio
import itertools
import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager

import aiohttp

from tests.support.sweeps import wait_until


class Firefox:
    """One tab. Its downloads go to the folder `downloads`."""

    def __init__(self, run, socket, downloads):
        self.downloads = downloads
        self._run, self._socket = run, socket
        self._ids = itertools.count(1)
        self._command("session.new", capabilities={})
        self._tab = self._command("browsingContext.create", type="tab")["context"]

    def open(self, url, width, height):
        viewport = {"width": width, "height": height}
        self._command("browsingContext.setViewport", context=self._tab, viewport=viewport)
        self._command("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def evaluate(self, expression):
        """Return the value of a JavaScript expression, which runs as if after a user's click."""
        reply = self._command(
            "script.evaluate",
            expression=f"JSON.stringify({expression}) ?? 'null'",
            target={"context": self._tab},
            awaitPromise=False,
            userActivation=True,
        )
        assert reply["type"] == "success", reply
        return json.loads(reply["result"]["value"])

    def _command(self, method, **params):
        number = next(self._ids)
        self._run(self._socket.send_json({"id": number, "method": method, "params": params}))
        while (reply := self._run(self._socket.receive_json(timeout=120))).get("id") != number:
            pass  # an event
        assert reply["type"] == "success", reply
        return reply["result"]


@contextmanager
def running_firefox(program, folder):
    """Start Firefox with a new profile in this folder. It can look up no host."""
    profile, downloads, log = folder / "profile", folder / "downloads", folder / "log"
    profile.mkdir()
    downloads.mkdir()
    preferences = {
        "network.dns.disabled": True,
        "browser.download.folderList": 2,
        "browser.download.dir": str(downloads),
        "browser.download.alwaysOpenPanel": False,
    }
    lines = (f"user_pref({json.dumps([*entry])[1:-1]});" for entry in preferences.items())
    (profile / "user.js").write_text("\n".join(lines))
    command = [program, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    with log.open("w") as output:
        process = subprocess.Popen(
            command,
            stdout=output,
            stderr=output,
            env=os.environ | {"HOME": str(folder)},
            start_new_session=True,
        )

    async def new_session():
        return aiohttp.ClientSession()

    loop = asyncio.new_event_loop()
    session = loop.run_until_complete(new_session())
    try:
        wait_until(lambda: "listening on ws://" in log.read_text())
        address = re.search(r"listening on (ws://\S+)", log.read_text())[1]
        socket = loop.run_until_complete(session.ws_connect(f"{address}/session").__aenter__())
        yield Firefox(loop.run_until_complete, socket, downloads)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        loop.run_until_complete(session.close())
        loop.close()
