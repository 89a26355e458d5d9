"""A real HTTP server on loopback that speaks the three wire formats, with planted behaviour."""

import asyncio
import inspect
import itertools
import threading
import time
import uuid
from dataclasses import dataclass

from aiohttp import web

from tests.support.streams import as_stream

INPUT_TOKENS, OUTPUT_TOKENS = 20, 10


@dataclass
class Call:
    """One request that the server received."""

    backend: str
    model: str
    number: int  # among this model's calls
    body: dict
    headers: dict
    at: float
    request: web.Request

    @property
    def prompt(self):
        if self.backend == "gemini":
            return self.body["contents"][-1]["parts"][0]["text"]
        return self.body["messages"][-1]["content"]

    @property
    def count(self):
        return self.body.get("n") or self.body.get("generationConfig", {}).get("candidateCount", 1)


def reply_body(backend, model, texts, output_tokens=OUTPUT_TOKENS):
    """Return this backend's JSON for a response with these texts, each of `output_tokens`."""
    output = output_tokens * len(texts)
    if backend == "anthropic":
        return {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [{"type": "text", "text": texts[0]}],
            "stop_reason": "end_turn",
            "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": output},
        }
    if backend == "gemini":
        return {
            "modelVersion": model,
            "responseId": uuid.uuid4().hex,
            "candidates": [
                {"content": {"role": "model", "parts": [{"text": text}]}, "finishReason": "STOP"}
                for text in texts
            ],
            "usageMetadata": {
                "promptTokenCount": INPUT_TOKENS,
                "candidatesTokenCount": output,
                "totalTokenCount": INPUT_TOKENS + output,
            },
        }
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [
            {"index": n, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
            for n, text in enumerate(texts)
        ],
        "usage": {
            "prompt_tokens": INPUT_TOKENS,
            "completion_tokens": output,
            "total_tokens": INPUT_TOKENS + output,
        },
    }


def error(status, message, headers=None, **fields):
    """Return an error response. `fields` go beside its message."""
    return web.json_response(
        {"error": {"message": message, **fields}}, status=status, headers=headers
    )


def planted(actor, mentalizer):
    """Return a behaviour that cycles through each role's answers, so that counts are exact."""
    roles = {False: itertools.cycle(actor), True: itertools.cycle(mentalizer)}
    return lambda call: f"Answer: {next(roles['clone' in call.prompt])}"


def numbered(latency_s=0.0):
    """Return a behaviour whose replies all differ, so that one stored twice would show."""

    async def answer(call):
        await asyncio.sleep(latency_s)
        return f"Answer: red\ncall {call.number}"

    return answer


class Server:
    """Serves each model by its behaviour, from a thread of its own.

    A behaviour takes a Call, and returns a text, a list of texts, a JSON body or a response.
    """

    def __init__(self):
        self.behaviours, self.calls = {}, {}
        self.pages = {}  # texts, by path
        self.in_flight, self.most_in_flight, self.answered = {}, {}, []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._start())

    def model(self, name, behaviour, backend="openai", **fields):
        """Start serving a model with this behaviour, and return its entry for a study."""
        self.behaviours[name], self.calls[name] = behaviour, []
        self.in_flight[name] = self.most_in_flight[name] = 0
        base_url = f"{self.url}/v1" if backend == "openai" else self.url
        return {"backend": backend, "model": name, "base_url": base_url, **fields}

    def close(self):
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def add_routes(self, router):
        """Let a subclass add routes, which come ahead of those for ordinary calls."""

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self):
        app = web.Application(client_max_size=1 << 28)
        self.add_routes(app.router)
        app.router.add_post("/v1/chat/completions", self._handle)
        app.router.add_post("/v1/messages", self._handle)
        app.router.add_post("/v1beta/models/{model}:{method}", self._handle)
        app.router.add_post("/openai/deployments/{deployment}/chat/completions", self._handle)
        app.router.add_get("/{page:version|metrics}", self._page)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=4096).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _page(self, request):
        if request.path not in self.pages:
            raise web.HTTPNotFound
        return web.Response(text=self.pages[request.path])

    async def _handle(self, request):
        body = await request.json()
        model = request.match_info.get("model") or body["model"]
        backend = {"completions": "openai", "messages": "anthropic"}.get(request.url.name, "gemini")
        calls = self.calls[model]
        call = Call(backend, model, len(calls), body, request.headers, time.time(), request)
        if "Say hi." not in str(body.get("messages")):  # as a check of the chat template does
            calls.append(call)
        self.in_flight[model] += 1
        self.most_in_flight[model] = max(self.most_in_flight[model], self.in_flight[model])
        try:
            result = self.behaviours[model](call)
            result = await result if inspect.isawaitable(result) else result
        finally:
            self.in_flight[model] -= 1
        if isinstance(result, web.StreamResponse):
            return result
        self.answered.append(time.time())
        if not isinstance(result, dict):
            result = reply_body(backend, model, [result] if isinstance(result, str) else result)
        if body.get("stream") or request.query.get("alt") == "sse":
            return web.Response(body=as_stream(backend, result), content_type="text/event-stream")
        return web.json_response(result)
