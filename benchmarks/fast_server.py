"""An OpenAI-style server on loopback that costs as little CPU as it can. Each reply is numbered."""

import argparse
import asyncio
import json
import random
import resource
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from contextlib import contextmanager

import uvloop

REPLY = (
    b'{"id":"chatcmpl-%d","object":"chat.completion","created":1,"model":"gpt-4o-mini","choices":'
    b'[{"index":0,"message":{"role":"assistant","content":"Answer: %b\\nreply %d"},"finish_reason":'
    b'"stop"}],"usage":{"prompt_tokens":20,"completion_tokens":10,"total_tokens":30}}'
)
# The same reply, a token to an event. All are written at once, which is the cheapest case.
_EVENT = (
    'data: {"id":"chatcmpl-NUMBER","object":"chat.completion.chunk","model":"gpt-4o-mini",%s}\n\n'
)
_TOKENS = ["An", "swer", ":", " ", "COLOUR", "\\n", "re", "ply", " ", "NUMBER"]
_EVENTS = [
    *(f'"choices":[{{"index":0,"delta":{{"content":"{token}"}}}}]' for token in _TOKENS),
    '"choices":[{"index":0,"delta":{},"finish_reason":"stop"}]',
    '"choices":[],"usage":{"prompt_tokens":20,"completion_tokens":10,"total_tokens":30}',
]
STREAM = "".join([*(_EVENT % event for event in _EVENTS), "data: [DONE]\n\n"]).encode()
COLOURS = (b"red", b"green", b"blue")
# Made-up words, which compress about as well as English does.
_RNG = random.Random(0)
_WORDS = [bytes(_RNG.choices(b"etaoinshrdlucmfw", k=_RNG.randint(2, 8))) for _ in range(3000)]
PROSE = b" ".join(_RNG.choices(_WORDS + [b"so."] * 200, k=1_000_000))


def response(status, body, headers=b""):
    head = b"HTTP/1.1 %d X\r\nContent-Type: application/json\r\nContent-Length: %d\r\n%b\r\n"
    return head % (status, len(body), headers) + body


# `long_bytes` of prose go in each reply's reasoning or, with `long_text`, before its answer.
DEFAULTS = {
    "latency": 0.02,
    "slow_blue": 0,
    "quota": 0,
    "faults": 0,
    "long_bytes": 0,
    "long_text": False,
}
THROTTLED = response(429, b'{"error":{"code":"rate_limit_exceeded"}}', b"Retry-After: 1\r\n")
FAULTS = {
    "500": response(500, b'{"error":{"message":"oops"}}'),
    "503": response(503, b"unavailable"),
    "429": response(429, b'{"error":{"code":"rate_limit_exceeded"}}', b"retry-after-ms: 100\r\n"),
    "error in a 200": response(200, b'{"error":{"code":502,"message":"upstream"}}'),
    "cut-off JSON": response(200, REPLY[:90]),
    "dropped": None,
}


class Connection(asyncio.Protocol):
    def __init__(self, options, stats, rng):
        self.options, self.stats, self.rng, self.buffer = options, stats, rng, b""

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.buffer += data
        head, found, body = self.buffer.partition(b"\r\n\r\n")
        length = head.lower().partition(b"content-length:")[2].partition(b"\r")[0]
        if not found or len(body) < int(length or 0):
            return
        self.buffer = b""
        if head.startswith(b"GET"):
            self.transport.write(response(200, json.dumps(self.stats).encode()))
        else:
            self.streams = b'"stream":true' in body
            self.admit()

    def admit(self):
        stats, now = self.stats, time.time()
        stats["requests"] += 1
        stats["first_at"] = stats["first_at"] or now
        if self.options.quota:  # in fixed one-second windows, with no burst allowed
            if stats["window"] != int(now):
                stats["window"], stats["in_window"] = int(now), 0
            stats["in_window"] += 1
            if stats["in_window"] > self.options.quota:
                stats["throttled"] += 1
                self.transport.write(THROTTLED)
                return
        stats["in_flight"] += 1
        stats["most_in_flight"] = max(stats["most_in_flight"], stats["in_flight"])
        colour = self.rng.choice(COLOURS)
        latency = self.options.latency + self.options.slow_blue * (colour == b"blue")
        asyncio.get_running_loop().call_later(latency, self.answer, colour)

    def answer(self, colour):
        stats = self.stats
        stats["in_flight"] -= 1
        if self.options.faults and self.rng.random() < self.options.faults:
            stats["faults"] += 1
            reply = FAULTS[self.rng.choice(list(FAULTS))]
        else:
            stats["replies"] += 1
            stats["last_at"] = time.time()
            reply = response(200, self.reply(colour))
        if reply is None:
            self.transport.abort()
        elif not self.transport.is_closing():
            self.transport.write(reply)

    def reply(self, colour):
        number, size = self.stats["replies"], int(self.options.long_bytes)
        if self.streams:
            return STREAM.replace(b"NUMBER", b"%d" % number).replace(b"COLOUR", colour)
        body = REPLY % (number, colour, number)
        if size:
            start = self.rng.randrange(len(PROSE) - size)
            prose = PROSE[start : start + size]
            long = (
                b'"content":"%b\\n' if self.options.long_text else b'"reasoning":"%b","content":"'
            )
            body = body.replace(b'"content":"', long % prose)
        return body


class FastServer:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}/v1"

    def model(self, **fields):
        # As a hosted API is called: with no seed.
        return {
            "backend": "openai",
            "model": "gpt-4o-mini",
            "base_url": self.url,
            "seed": False,
            **fields,
        }

    def stats(self):
        with urllib.request.urlopen(f"{self.url}/stats") as reply:
            return Counter(json.load(reply))


@contextmanager
def fast_server(**changes):
    options = [f"--{name}={float(value)}" for name, value in (DEFAULTS | changes).items()]
    with subprocess.Popen([sys.executable, __file__, *options], stdout=subprocess.PIPE) as process:
        try:
            yield FastServer(int(process.stdout.readline()))
        finally:
            process.kill()


async def serve(options):
    stats, rng = Counter(), random.Random(0)
    server = await asyncio.get_running_loop().create_server(
        lambda: Connection(options, stats, rng), "127.0.0.1", 0, backlog=8192
    )
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for name in DEFAULTS:
        parser.add_argument(f"--{name}", type=float)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    uvloop.run(serve(parser.parse_args()))
