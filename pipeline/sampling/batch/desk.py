"""A sweep's batches: collect those that are over, make more, and wait.

A batch is a holder that outlives the process, so the work is always the plan, less the store, less
what the store's open batches hold. docs/batches.md describes it all.
"""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum, auto

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.events import Listener, Progress, Stop
from pipeline.sampling.batch.follower import Ended, Follower
from pipeline.sampling.batch.provider import Abandoned, Provider
from pipeline.sampling.batch.standing import Standing, stated_limit
from pipeline.sampling.batch.submitter import Submitter
from pipeline.sampling.queue import WorkQueue
from pipeline.sampling.recorder import Recorder
from pipeline.study.spec import Study
from storage.runs import Batch, RunRecord, open_batches
from storage.schema import Prompts
from storage.spend import total_spend

_MOST_FRUITLESS = 3
_FIRST_PAUSE_S = 0.25
_ACCEPTANCE_TAKES_S = 600.0  # at the most
_BEAT_S = 10.0


class Until(Enum):
    SUBMITTED = auto()
    ACCEPTED = auto()  # a batch that is refused as a whole would otherwise lose the night
    COLLECTED = auto()
    CANCELLED = auto()


class Desk:
    def __init__(
        self,
        study: Study,
        recorder: Recorder,
        prompts: Prompts,
        endpoints: Mapping[str, Endpoint],
        emit: Listener,
        stop: Stop,
    ) -> None:
        self._recorder = recorder
        self._writer = recorder.writer
        self._emit = emit
        self._stop = stop
        self._runs = [run for run in self._writer.store.runs() if run.id != recorder.run.id]
        self._standings = {
            name: Standing(Provider(endpoint, stop), self._runs, recorder, emit)
            for name, endpoint in endpoints.items()
        }
        self._followers = {
            name: Follower(own.provider, self._writer, prompts, emit)
            for name, own in self._standings.items()
        }
        self._submitter = Submitter(study, recorder, self._runs, self._standings, stop)
        self._kept: Counter[str] = Counter()
        # By model: how many tries in a row gave no sample, and when the last ended.
        self._fruitless: dict[str, tuple[int, float]] = {}

    def is_stopped(self, model: str) -> bool:
        return self._standings[model].is_stopped or bool(self._standings[model].refused)

    def work(self, make_queue: Callable[[], WorkQueue], until: Until, share: float = 1.0) -> None:
        """`share` is the part of the unspent budget that new batches may reserve."""
        began, pause_s, queue = time.monotonic(), _FIRST_PAUSE_S, None
        self._kept.clear()
        with suppress(Abandoned):
            while not self._stop.requested:
                if self._follow(cancel=until is Until.CANCELLED):
                    queue, pause_s = None, _FIRST_PAUSE_S
                    self._writer.fold()
                queue = queue or make_queue()
                more_may_go = self._submitter.submit(queue, share)
                batches = [batch for _, batch in self._followed()]
                in_doubt = any(
                    one.is_checking or one.missed_at or one.short_looks for one in batches
                )
                is_early = time.monotonic() - began < _ACCEPTANCE_TAKES_S
                goes_on = {
                    Until.SUBMITTED: False,
                    Until.ACCEPTED: is_early and (in_doubt or more_may_go),
                }
                if not goes_on.get(until, batches or more_may_go):
                    return
                poll_s = min(own.model.batch_poll_s for own in self._standings.values())
                self._rest(pause_s := min(2 * pause_s, poll_s))

    def _followed(self) -> list[tuple[RunRecord, Batch]]:
        reached = {name for name, own in self._standings.items() if not own.is_out_of_reach}
        return [(run, batch) for run, batch in open_batches(self._runs) if batch.model in reached]

    def _rest(self, seconds: float) -> None:
        until, beat_at, answered = time.monotonic() + seconds, 0.0, Counter(self._kept)
        for run, batch in self._followed():
            answered[batch.model] += self._followers[batch.model].answered.get(run.id, 0)
        spend = total_spend([*self._runs, self._recorder.run], self._recorder.catalog)
        while time.monotonic() < until and not self._stop.requested:
            self._emit(Progress(answered, spend.confirmed + spend.unconfirmed))
            if time.monotonic() > beat_at:  # so that `status` sees a sweep that is alive
                beat_at = time.monotonic() + _BEAT_S
                self._recorder.save_run()
            time.sleep(min(0.1, seconds))

    def _follow(self, cancel: bool) -> bool:
        """Whether any batch was closed."""
        known_ids = {run.batch.id for run in self._runs if run.batch and run.batch.id}
        closed, failing = False, set()
        for run, batch in self._followed():
            if self._stop.requested or batch.model in failing:
                continue
            standing = self._standings[batch.model]
            try:
                ended = self._followers[batch.model].look(run, known_ids, cancel)
            except Failure as failure:
                failing.add(batch.model)
                if failure.kind is Kind.MODEL_STOPPED:
                    standing.is_out_of_reach = True
                    standing.halt(str(failure))
                else:  # an outage is waited out for as long as it lasts, since the results keep
                    standing.say_once(
                        "follow", f"cannot see its batches ({failure}). Trying again."
                    )
                continue
            if ended:
                closed = True
                self._take_in(standing, batch, ended)
        return closed

    def _take_in(self, standing: Standing, batch: Batch, ended: Ended) -> None:
        outcome, remote = ended.outcome, ended.remote
        self._kept[batch.model] += outcome.kept
        self._recorder.run.collected += outcome.kept + outcome.cut
        if remote and remote.queue_is_full:
            standing.found_full(batch.tokens, batch.lines, remote.refusal or "")
            batch.queue_tokens = stated_limit(remote.refusal or "")
            self._writer.save_run(ended.run)
            return
        others = {"failed": outcome.failed, "were not run": outcome.lost, "were cut": outcome.cut}
        rest = "".join(f", {count:,} {what}" for what, count in others.items() if count)
        gave = f"gave {outcome.kept:,} samples{rest}" if remote else "is not there, and is given up"
        standing.say(f"a batch of {batch.lines:,} {gave}")
        if outcome.cut > outcome.kept:  # a smaller batch is likelier to finish, and loses less
            standing.lines = min(standing.lines, max(1, batch.lines // 2))
        for asked, failure in outcome.refusals.items():
            if failure.kind is Kind.MODEL_STOPPED:
                standing.halt(str(failure))
            else:
                standing.refuse(asked, failure)
        if remote and remote.refusal and not outcome.kept:
            standing.halt(f"a batch was refused: {remote.refusal:.400}")
        if not self._followers[batch.model].has_cancelled(ended.run):
            self._count_try(standing, ended)

    def _count_try(self, standing: Standing, ended: Ended) -> None:
        name, outcome = standing.model.name, ended.outcome
        tries, last_at = self._fruitless.get(name, (0, 0.0))
        if outcome.kept and outcome.kept >= outcome.cut:
            self._fruitless[name] = (0, 0.0)
            standing.succeeded()
        elif ended.run.started_at > last_at:  # batches that were out together are one try
            self._fruitless[name] = (tries + 1, time.time())
            if tries + 1 >= _MOST_FRUITLESS:
                standing.halt("its batches keep failing or expiring; try later, or without `batch`")
