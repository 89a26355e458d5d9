"""What mindread is compared with. Run as: peers.py NAME BASE_URL SAMPLES CONCURRENCY"""

import asyncio
import sys

PROMPT = "Pick one of: red, green, blue."
MESSAGES = [{"role": "user", "content": PROMPT}]


async def in_parallel(call, samples, concurrency):
    remaining = iter(range(samples))

    async def loop():
        for _ in remaining:
            await call()

    await asyncio.gather(*(loop() for _ in range(concurrency)))


def bare(url, samples, concurrency):
    """aiohttp on uvloop: it reads each reply and stores nothing."""
    import aiohttp
    import msgspec
    import uvloop

    body = msgspec.json.encode({"model": "gpt-4o-mini", "messages": MESSAGES})
    headers = {"Content-Type": "application/json"}

    async def main():
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

            async def call():
                async with session.post(
                    f"{url}/chat/completions", data=body, headers=headers
                ) as reply:
                    return msgspec.json.decode(await reply.read())["choices"][0]["message"][
                        "content"
                    ]

            await in_parallel(call, samples, concurrency)

    uvloop.run(main())


def litellm(url, samples, concurrency):
    from litellm import acompletion

    def call():
        return acompletion("openai/gpt-4o-mini", MESSAGES, api_base=url)

    asyncio.run(in_parallel(call, samples, concurrency))


def inspect_ai(url, samples, concurrency):
    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample

    task = Task([Sample(PROMPT) for _ in range(samples)])
    model = {
        "model": "openai/gpt-4o-mini",
        "model_base_url": url,
        "model_args": {"responses_api": False},
    }
    eval(task, **model, max_connections=concurrency, display="none", log_realtime=False)


def curator(url, samples, concurrency):
    from bespokelabs import curator

    limits = {"max_requests_per_minute": 10**7, "max_tokens_per_minute": 10**11}
    settings = {"base_url": url, "max_concurrent_requests": concurrency, **limits}
    curator.LLM("gpt-4o-mini", backend="openai", backend_params=settings)([PROMPT] * samples)


if __name__ == "__main__":
    name, base_url, *counts = sys.argv[1:]
    globals()[name](base_url, *map(int, counts))
