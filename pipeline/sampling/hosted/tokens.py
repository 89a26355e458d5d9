"""How many tokens a lane's next call will take, for keeping to a limit on tokens."""

from pipeline.sampling.hosted.messages import Traffic

_REMEMBERED_REPLIES = 200


class TokenEstimate:
    """It starts at the worst case and comes down as replies bear that out.

    Short replies arrive first, so their mean alone would let far too many long ones start.
    """

    def __init__(self, worst: tuple[int, int]) -> None:
        self._worst_output = worst[1]
        self._input, self._output = map(float, worst)
        self._replies = 0
        # With one imagined reply that ran to the cap.
        self._output_sum, self._output_squares = float(worst[1]), float(worst[1]) ** 2

    def observe(self, traffic: Traffic) -> None:
        if not (traffic.accepted and any(traffic.tokens)):
            return
        self._replies += traffic.accepted
        weight = min(1.0, traffic.accepted / min(self._replies, _REMEMBERED_REPLIES))
        self._input += weight * (traffic.tokens[0] / traffic.accepted - self._input)
        self._output += weight * (traffic.tokens[1] / traffic.accepted - self._output)
        self._output_sum += traffic.tokens[1]
        self._output_squares += traffic.output_squares

    def per_call(self, in_flight: int) -> tuple[float, float]:
        """The mean over the replies, the calls in flight, and one reply that runs to the cap."""
        # A call is caught in flight in proportion to its length.
        unfinished = max(self._output, self._output_squares / self._output_sum)
        total = self._replies * self._output + in_flight * unfinished + self._worst_output
        return self._input, max(self._output, total / (self._replies + in_flight + 1))
