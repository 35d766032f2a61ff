"""The few sentences that a reader of a certificate must not miss."""

from collections.abc import Iterator

from vae_mdp.pac.claims import Claims, Difference, MonitorClaim, PropertyClaim
from vae_mdp.pac.model_error import ModelError
from vae_mdp.pac.wording import at_least, at_most, confidence, measured, percentages, sentence
from vae_mdp.tasks.signature import possible_returns

_URGENCY = {"fails": 0, "undecided": 1, "holds": 2, None: 3}
_VERBS = {
    "fails": ("fails", "fail"),
    "undecided": ("is not decided", "are not decided"),
    "holds": ("holds", "hold"),
}
_WORSE = "is worse than"
_PASSED_ON = (
    "They were passed on as given. If actions are clipped where it is deployed, say so with "
    "Task(clip_actions=True)"
)


def gist(certificate: Claims) -> list[str]:
    """The lines that printing a certificate gives: the verdict first, and then what bears on it."""
    if certificate.void:
        return [f"VOID: this certificate guarantees nothing. {sentence(certificate.void)}"]
    claims = sorted(certificate.properties.items(), key=lambda pair: _URGENCY[_verdict_of(pair[1])])
    compared = list(_comparison(certificate))
    return [
        verdict_line(certificate),
        *(line for line in compared if _WORSE in line),
        *(property_line(certificate, text, claim) for text, claim in claims),
        return_line(certificate),
        *(line for line in compared if _WORSE not in line),
        *_clipping(certificate),
        *_model(certificate),
        *(monitor_lines(certificate.monitor) if certificate.monitor else ()),
        *_caveats(certificate),
    ]


def monitor_gist(certificate: Claims) -> list[str]:
    """The lines that printing a monitor gives: the verdict first, and then what bears on it."""
    claim = certificate.monitor
    if certificate.void or not claim:
        return gist(certificate)
    recall, false_alarms, allowed = claim.recall, claim.false_alarms, claim.allowed
    if false_alarms.lower > allowed:
        outcome = "has too many false alarms"
    elif claim.verdict == "failed":
        outcome = "announces no more failures than chance would"
    elif claim.too_few_failures:
        outcome = "met too few failures to bound its recall"
    elif false_alarms.upper > allowed:
        outcome = "is not shown to have few enough false alarms, so certify on more episodes"
    elif recall.lower <= allowed:
        outcome = "is not shown to announce more failures than chance would"
    else:
        outcome = (
            f"announces at least {at_least(100 * recall.lower, 3)}% of the failures, with a false "
            f"alarm in at most {at_most(100 * false_alarms.upper, 3)}% of the safe episodes"
        )
    about = f"the monitor of {' '.join(claim.property.split())}"
    first = f"{claim.verdict.upper()}: {about} {outcome}. {evidence_line(certificate)}"
    return [first, *monitor_lines(claim), *warnings(certificate)]


def monitor_lines(claim: MonitorClaim) -> Iterator[str]:
    """A monitor's counts and bounds, and how early its alarms come."""
    recall, wrong = claim.recall, claim.false_alarms
    ahead = f"{claim.lead:,} step{'' if claim.lead == 1 else 's'} ahead"
    yield (
        f"Recall: {recall.count:,} of {recall.episodes:,} failures were announced at least "
        f"{ahead}. The true rate is {percentages(recall.lower, recall.upper)}."
    )
    yield (
        f"False alarms: {wrong.count:,} of {wrong.episodes:,} safe episodes had one. The true rate "
        f"is {percentages(wrong.lower, wrong.upper)}, and at most {100 * claim.allowed:.10g}% is "
        "allowed."
    )
    if claim.steps_ahead:
        least, median, most = claim.steps_ahead
        yield (
            f"As measured, the first alarm came a median of {median:,} steps before an announced "
            f"failure, and {least:,} to {most:,} steps before four in five of them. It came at "
            f"step 0 for {claim.announced_at_start:,} of the {recall.count:,}."
        )
    if claim.failed_before_lead:
        yield (
            f"{claim.failed_before_lead:,} of the failures came so early in their episodes that "
            f"no alarm could be {ahead}."
        )


def verdict_line(certificate: Claims) -> str:
    """The verdict of a valid certificate, with what it rests on."""
    verdicts = [_verdict_of(claim) for claim in certificate.properties.values() if claim.verdict]
    if (gain := certificate.return_.difference) and gain.verdict:
        verdicts.append(gain.verdict)
    worst = min(verdicts, key=_URGENCY.__getitem__, default=None)
    count, outcome = verdicts.count(worst or ""), "nothing was required"
    if worst:
        subject = (
            "the requirement" if len(verdicts) == 1 else f"{count} of {len(verdicts)} requirements"
        )
        one, several = _VERBS[worst]
        outcome = f"{subject} {one if count == 1 else several}"
    return f"{certificate.verdict.upper()}: {outcome}. {evidence_line(certificate)}"


def evidence_line(certificate: Claims) -> str:
    """The episodes, the horizon and the confidence."""
    task = f" of {certificate.task}" if certificate.task else ""
    return (
        f"{certificate.episodes:,} episodes{task}, horizon {certificate.horizon:,}, "
        f"{confidence(certificate.delta)} confidence."
    )


def warnings(certificate: Claims) -> list[str]:
    """What a reader must know besides the figures: clipping, assumptions and earlier attempts."""
    return [*_clipping(certificate), *_caveats(certificate)]


def property_line(certificate: Claims, text: str, claim: PropertyClaim) -> str:
    """One property's counts, bounds and verdict."""
    verdict, episodes = _verdict_of(claim), certificate.episodes
    line = f"{verdict.upper()} " if verdict else ""
    line += f"{' '.join(text.split())}: "
    if claim.kind in ("mean", "quantile", "cvar"):
        bounds = f"{at_least(claim.lower)} to {at_most(claim.upper)}"
        line += f"measured {measured(claim.estimate)}. The true {claim.kind} is {bounds}."
    else:
        line += _counts(claim, episodes)
    if (gain := claim.difference) and gain.verdict:
        line += f" {drop_line(certificate, gain, bool(claim.desired))}"
    if verdict == "undecided":
        needed = claim.episodes_to_decide
        more = (
            f"About {max(1, needed - episodes):,} more episodes ({needed:,} in all)"
            if needed
            else ""
        )
        line += f" {more or 'No feasible number of episodes'} would decide it."
    return line


def _verdict_of(claim: PropertyClaim) -> str | None:
    return min(claim.verdicts, key=_URGENCY.__getitem__, default=None)


def _counts(claim: PropertyClaim, episodes: int) -> str:
    """A requirement is put in terms of the episodes that go against it."""
    share, lower, upper, allowed = claim.estimate, claim.lower, claim.upper, claim.threshold
    if claim.desired:
        share, lower, upper = 1 - share, 1 - upper, 1 - lower
        allowed = None if allowed is None else 1 - allowed
    outcome = "satisfied it" if claim.desired is None else "went against it"
    line = f"{round(share * episodes):,} of {episodes:,} episodes {outcome}. "
    line += f"The true rate is {percentages(lower, upper)}"
    return line + ("." if allowed is None else f", and at most {100 * allowed:.10g}% is allowed.")


def drop_line(certificate: Claims, gain: Difference, more_is_better: bool) -> str:
    """How far the policy is behind its baseline, and how far it may be."""
    most, baseline = -gain.lower if more_is_better else gain.upper, names(certificate)[1]
    standing = "no" if most <= 0 else f"at most {at_most(most, 2)}"
    if gain.verdict == "fails":
        standing = f"at least {at_least(-gain.upper if more_is_better else gain.lower, 2)}"
    return f"It is {standing} worse than the {baseline}, and max_drop allows {gain.allowed:.3g}."


def return_line(certificate: Claims) -> str:
    """The mean return, with its bounds and any gate."""
    total, gain = certificate.return_, certificate.return_.difference
    clipped = " clipped" if is_clipped(certificate) else ""
    line = f"Mean{clipped} return {total.estimate:.4g}"
    if gain:
        line += f", against the {names(certificate)[1]}'s {gain.baseline:.4g}"
    line += f". The true mean is {at_least(total.lower)} to {at_most(total.upper)}."
    if gain and gain.verdict:
        return f"{gain.verdict.upper()} {line} {drop_line(certificate, gain, True)}"
    return line


def is_clipped(certificate: Claims) -> bool:
    """Whether the rewards allow a return outside its range. No episode need have shown one."""
    least, greatest = possible_returns(certificate.reward_range, certificate.horizon)
    low, high = certificate.return_.range
    return low > least or high < greatest


def _model(certificate: Claims) -> Iterator[str]:
    if error := (certificate.model_error or {}).get(certificate.model or ""):
        yield (
            f"The {certificate.model} model's answers are within {at_most(error.upper, 2)} of the "
            f"truth, on {error.formulas:,} simple formulas."
        )


def about_error(model: str, error: ModelError, delta: float) -> str:
    """How far a latent model's answers are certified to be from the real probabilities."""
    return (
        f"With {confidence(delta)} confidence, the {model} model's answers are within "
        f"{at_most(error.upper, 2)} of the truth, on all {error.formulas:,} "
        f"simple formulas at every step bound. Its largest miss was "
        f"{error.measured:.2g}, on {error.formula}."
    )


def names(certificate: Claims) -> tuple[str, str]:
    """What to call the certified policy, and its baseline."""
    baseline = certificate.baseline and certificate.baseline.description.startswith("the teacher")
    return (
        "controller" if certificate.controller else "policy",
        "teacher" if baseline else "baseline",
    )


def _comparison(certificate: Claims) -> Iterator[str]:
    if not (gain := certificate.return_.difference):
        return
    policy, baseline = names(certificate)
    name = "mean clipped return" if gain.clipped or certificate.return_.clipped else "mean return"
    found = [_behind(name, certificate.return_.estimate, gain, True)]
    if gain.unclipped is not None and gain.unclipped < 0:
        own = certificate.return_.unclipped
        own = certificate.return_.estimate if own is None else own
        figures = f"{own:.5g} against {own - gain.unclipped:.5g}"
        found.append(("measured below", f"mean return before clipping: {figures}"))
    found += [_on_property(text, claim) for text, claim in certificate.properties.items()]
    for standing, details in filter(None, found):
        yield f"The {policy} {standing} the {baseline} on {details}."
    if not any(found):
        yield f"No claim shows the {policy} behind the {baseline}."


def _on_property(text: str, claim: PropertyClaim) -> tuple[str, str] | None:
    assert claim.difference is not None
    gain = claim.difference
    if claim.desired is not None:
        return _behind(text, claim.estimate, gain, claim.desired)
    if gain.lower <= 0 <= gain.upper:
        return None
    # With no threshold, nothing says which way is better.
    meaning = "wanted" if gain.estimate < 0 else "a failure"
    figures = f"{claim.estimate:.5g} against {gain.baseline:.5g}"
    return "differs from", f"{text}: {figures}, which is worse if that is {meaning}"


def _behind(
    name: str, estimate: float, gain: Difference, more_is_better: bool
) -> tuple[str, str] | None:
    details = f"{name}: {estimate:.5g} against {gain.baseline:.5g}"
    if gain.upper < 0 if more_is_better else gain.lower > 0:
        return _WORSE, details
    if f"{estimate:.5g}" != f"{gain.baseline:.5g}" and (gain.estimate < 0) == more_is_better:
        return (
            "measured below" if more_is_better else "measured above",
            f"{details}, which may be chance",
        )
    return None


def _clipping(certificate: Claims) -> Iterator[str]:
    if (total := certificate.return_).unclipped is not None:
        yield (
            f"The measured mean return is {total.unclipped:.5g}. The bounds are about returns "
            f"clipped to return_range, whose mean is {total.estimate:.5g}: "
            f"{total.clipped:,} episodes fell outside it. Widen it to bound the return itself."
        )
    fate = "Those actions were clipped" if certificate.clip_actions else _PASSED_ON
    for name, player in zip(
        names(certificate), (certificate.policy, certificate.baseline), strict=True
    ):
        if player and player.out_of_bounds:
            share = f"{100 * player.out_of_bounds:.3g}%"
            yield f"Of the {name}'s actions, {share} were out of bounds. {fate}."


def _caveats(certificate: Claims) -> Iterator[str]:
    audit = certificate.independence
    if cut := certificate.earliest_time_out:
        yield f"A time limit cut episodes after as few as {cut:,} steps."
    if (certificate.attempt or 1) > 1:
        yield f"This is attempt {certificate.attempt} in its folder. Their chances of error add up."
    yield from map(sentence, [*audit.assumed, *(audit.slower_because or ())] if audit else ())
    if audit and audit.distinct == 1 < audit.distinct_among:
        yield (
            f"All {audit.distinct_among:,} episodes compared were identical. That is right only if "
            "the environment is meant to be deterministic."
        )
