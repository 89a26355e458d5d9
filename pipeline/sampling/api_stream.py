"""How one stream is faring with its API: whether to send more, change the request, or give up."""

from dataclasses import dataclass, field

from pipeline.backends.endpoint import Endpoint, Request
from pipeline.backends.protocol import DEFAULT_MAX_TOKENS
from pipeline.sampling.api_worker import backoff_s
from pipeline.sampling.streams import Stream

# A refusal comes quickly, so a first call that has lasted this long is being answered.
_PROBE_S = 1.0
_SUSPECT_AFTER = 5


@dataclass(eq=False)
class ApiStreamState:
    stream: Stream
    endpoint: Endpoint
    lane: int
    revision: int = 0
    max_tokens: int | None = field(init=False)
    lower_caps: list[int | None] = field(init=False)
    failing_since: float | None = None
    _proven: bool = False
    _probed_at: float = 0.0
    _failures: int = 0
    _not_before: float = 0.0

    def __post_init__(self) -> None:
        self.max_tokens = self.stream.prompt.sampling.get("max_tokens", DEFAULT_MAX_TOKENS)
        self.lower_caps = self.endpoint.lower_caps(self.stream.prompt)

    @property
    def is_suspect(self) -> bool:
        return self._failures >= _SUSPECT_AFTER

    def request(self) -> Request:
        return self.endpoint.request(self.stream.prompt, self.max_tokens)

    def calls_allowed(self, wanted: int, now: float) -> int:
        """One call at a time while it is untried or failing, so that a bad request costs one."""
        if self.is_suspect or (self._failures and not self._proven):
            return int(self.stream.outstanding == 0 and now >= self._not_before)
        if self._proven:
            return wanted
        if self.stream.outstanding == 0:
            self._probed_at = now
            return 1
        return wanted if now - self._probed_at > _PROBE_S else 0

    def succeeded(self) -> None:
        self._proven, self._failures, self.failing_since = True, 0, None

    def failed(self, now: float) -> float:
        """Note a passing failure, and give how long there has been nothing else."""
        self._failures += 1
        self._not_before = now + backoff_s(self._failures - 1)
        if self.failing_since is None:
            self.failing_since = now
        return now - self.failing_since
