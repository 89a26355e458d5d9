"""Recording an attempt to draw from a model: what it cost, how it failed, and what that may hide.

Live calls, local engines and batches all go through `AttemptLog.record`, so they follow one set of
rules. A failure that may have depended on the answer is counted as an "unlabelled attempt", which
analysis holds against the verdict. docs/appendix/formulas.md explains why.

A prompt key is a prompt's model, scenario, variant, role and number. A call may ask for
several replies at once, which APIs call "choices". To "censor" a reply is to set it aside and draw
it again, because an earlier call was lost.
"""

import time
from dataclasses import dataclass

from pipeline.backends.failure import BAD_REQUEST, LOGGED_AS, MAYBE_BILLED, Failure, FailureKind
from pipeline.backends.hosted.pricing import Pricing
from pipeline.backends.protocol import Usage
from storage.layout import CellKey
from storage.prompts import FullPromptKey
from storage.runs import Account, ErrorRecord, FailedAttempts, RunRecord, rounded_duration
from storage.schema import JUDGE_ROLE

# A server sends these before the model has run, so they strike all answers alike.
_INSTANT_STATUSES = (429, 498, 503, 529)


@dataclass
class Bill:
    """What some calls for one prompt used."""

    samples: int = 0  # how many samples the calls gave
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0
    dearest_usd: float = 0.0  # the most that one sample would have cost in a call of its own
    unmetered: int = 0  # samples that may have been billed, with no usage to price them by

    def add_call(self, pricing: Pricing | None, usage: Usage | None, choices: int = 1) -> None:
        """Add one call that asked for this many choices. `pricing` is None if it has no price.

        With no usage, its choices count as `unmetered`. The caller adds to `samples`.
        """
        if usage is None or not usage.input_tokens:
            self.unmetered += choices
            return
        self.input_tokens += usage.input_tokens
        self.output_tokens += usage.output_tokens
        if pricing is None:
            return
        call_usd = pricing.usd(usage)
        self.usd += call_usd
        if choices > 1:
            sample_usd = pricing.usd(usage._replace(output_tokens=usage.output_tokens // choices))
        else:
            sample_usd = call_usd
        self.dearest_usd = max(self.dearest_usd, sample_usd)

    @classmethod
    def for_call(cls, pricing: Pricing | None, usage: Usage | None, samples: int) -> "Bill":
        """Return the bill for one call that asked for one sample, and gave `samples` (0 or 1)."""
        bill = cls(samples)
        bill.add_call(pricing, usage)
        return bill


@dataclass(slots=True)
class Attempt:
    """What came of one call, or of several that are reported together, apart from the replies."""

    bill: Bill | None = None
    failure: Failure | None = None
    # How many samples it failed to give. This is 0 if the prompt never reached a model, or if the
    # loss is dealt with by censoring. With no `failure`, they are samples that simply never came.
    failed_samples: int = 0
    took_s: float | None = None  # None if it is not known, as for a request in a batch


class AttemptLog:
    """Writes attempts into the record of one sweep or one batch."""

    def __init__(self, run: RunRecord) -> None:
        self.run = run
        # These index the rows of `run.errors` and `run.failed`, which are updated in place.
        self._errors: dict[tuple[CellKey, str, int | None], ErrorRecord] = {}
        self._unlabelled: dict[tuple[FullPromptKey, bool, float | None], FailedAttempts] = {}

    def record(
        self, prompt_key: FullPromptKey, attempt: Attempt, *, worst_usd: float, is_priced: bool
    ) -> None:
        """Charge the attempt, log its failure, and count it as unlabelled if it could hide an answer.

        `worst_usd` is charged for each sample that may have been billed but reported no usage.
        """
        if attempt.bill is not None:
            self._charge(prompt_key[0], attempt.bill, worst_usd, is_priced)
        if attempt.failure is not None:
            self.log_error(CellKey(*prompt_key[:3]), attempt.failure)
        *_, role, _ = prompt_key
        if attempt.failed_samples and role != JUDGE_ROLE and may_depend_on_the_answer(attempt):
            self._count_unlabelled(prompt_key, attempt)

    def log_error(self, cell: CellKey, failure: Failure) -> None:
        """Add a failure to the log that `mindread status` shows: one row per cell, kind and status."""
        key = (cell, LOGGED_AS[failure.kind], failure.status)
        if key not in self._errors:
            self._errors[key] = ErrorRecord(*key, failure.message)
            self.run.errors.append(self._errors[key])
        error = self._errors[key]
        error.count += 1
        error.last_at = time.time()
        error.message = failure.message

    def _charge(self, model: str, bill: Bill, worst_usd: float, is_priced: bool) -> None:
        """Add the bill to the model's account: in dollars if it has a price, or else in tokens."""
        if is_priced:
            account = self.run.spend.setdefault(model, Account())
            account.confirmed_usd += bill.usd
            account.unconfirmed_usd += bill.unmetered * worst_usd
        elif bill.input_tokens or bill.output_tokens:
            account = self.run.spend.setdefault(model, Account())
            account.unpriced_input_tokens += bill.input_tokens
            account.unpriced_output_tokens += bill.output_tokens

    def _count_unlabelled(self, prompt_key: FullPromptKey, attempt: Attempt) -> None:
        """Tally the failed samples by duration. Analysis excuses those that failed too soon to matter."""
        kind = attempt.failure.kind if attempt.failure else None
        # A server is CROWDED by long replies, however soon it fails. Such a failure gets no
        # duration, so that it is never excused.
        if attempt.took_s is None or kind is FailureKind.CROWDED:
            duration_s = None
        else:
            duration_s = float(rounded_duration(attempt.took_s))
        key = (prompt_key, kind is FailureKind.TIMED_OUT, duration_s)
        if key not in self._unlabelled:
            self._unlabelled[key] = FailedAttempts(*key)
            self.run.failed.append(self._unlabelled[key])
        self._unlabelled[key].count += attempt.failed_samples


def may_depend_on_the_answer(attempt: Attempt) -> bool:
    """Return whether a failed attempt might have lost one answer more readily than another."""
    failure = attempt.failure
    if failure is None:
        return True
    # A 429 that comes after the model has begun is classed as UNUSABLE, and not as THROTTLED.
    never_ran = failure.kind in (FailureKind.UNREACHABLE, FailureKind.THROTTLED)
    blames_a_field = failure.kind in BAD_REQUEST and bool(failure.fields)
    was_bad_request = blames_a_field or failure.kind is FailureKind.NOT_APPLIED
    # With no HTTP status, it was our code that stopped the model, and not the server.
    failed_our_own_check = failure.kind is FailureKind.MODEL_STOPPED and failure.status is None
    if never_ran or was_bad_request or failed_our_own_check:
        return False
    if attempt.took_s is not None:
        return True
    # With no duration, analysis cannot excuse a quick failure, so we go by its cause.
    was_instant = failure.status in _INSTANT_STATUSES and failure.kind is not FailureKind.UNUSABLE
    return not was_instant and failure.kind is not FailureKind.MODEL_STOPPED


def may_be_billed(failure: Failure, *, in_a_batch: bool = False) -> bool:
    """Return whether the provider may charge for a request that failed in this way."""
    # NOT_APPLIED (the model never saw the system prompt or pre-fill) is found only after a call
    # has succeeded, and so has been paid for.
    if failure.tokens or failure.kind is FailureKind.NOT_APPLIED:
        return True
    # In a batch, a request that ends in an HTTP error is free. One that ends in 200 is billed even
    # if its reply is unusable.
    if in_a_batch and failure.status not in (None, 200):
        return False
    return failure.kind in MAYBE_BILLED
