"""All of a certificate's claims and evidence, for the terminal, notebooks and the report."""

import html
import textwrap
from collections.abc import Iterator

from vae_mdp.pac.claims import Claims, Difference, PropertyClaim
from vae_mdp.pac.headline import gist, is_clipped, monitor_lines, names
from vae_mdp.pac.wording import at_least, at_most, between, bounded, confidence, sentence
from vae_mdp.tasks.actions import Actions

Row = tuple[str, str]

_PAPER_BOUNDS = {
    "reward_bisimulation": "Bisimulation, rewards",
    "label_bisimulation": "Bisimulation, labels",
    "return_gap": "Value gap, return",
    "reachability_gap": "Value gap, reachability",
}


def as_text(certificate: Claims) -> str:
    """The sections, 100 columns wide."""
    lines: list[str] = []
    for title, rows in _sections(certificate):
        lines += ["", title]
        for name, statement in rows:
            if len(name) > 24:
                lines.append(f"  {name}")
            start = f"  {name if len(name) <= 24 else '':<26}"
            lines += textwrap.wrap(statement, 100, initial_indent=start, subsequent_indent=" " * 28)
    return "\n".join(lines).lstrip("\n")


def as_html(certificate: Claims, with_headline: bool = True) -> str:
    """The whole certificate as tables."""
    cell = '<td style="text-align:left">{}</td>'
    first = gist(certificate) if with_headline else []
    parts = [f"<p><b>{html.escape(text)}</b></p>" for text in first]
    for title, rows in _sections(certificate):
        cells = ("".join(cell.format(html.escape(text)) for text in row) for row in rows)
        body = "".join(f"<tr>{row}</tr>" for row in cells)
        parts.append(f'<h3>{html.escape(title)}</h3><table class="claims">{body}</table>')
    return "".join(parts)


def _hashed(sha256: str | None) -> str:
    return f" (SHA-256 {sha256[:12]})" if sha256 else ""


def _sections(certificate: Claims) -> list[tuple[str, list[Row]]]:
    of_task = f" of {certificate.task}" if certificate.task else ""
    of_task += f" in {certificate.library}" if certificate.library else ""
    if certificate.void:
        title = f"Measured on {certificate.episodes:,} episodes{of_task}, with no guarantee"
        found = [(title, _measurements(certificate))]
    else:
        title = (
            f"Certified together with {confidence(certificate.delta)} confidence, "
            f"from {certificate.episodes:,} fresh, independent episodes{of_task}"
        )
        found = [
            (title, _behaviour(certificate)),
            ("Certified with those: each latent model's error", _model_errors(certificate)),
            ("Certified with those, about the counted latent model", _model_fit(certificate)),
            ("The paper's bounds, from the certified losses", _paper_bounds(certificate)),
            ("Not guaranteed: predictions and comparisons", _predictions(certificate)),
        ]
    found += [("What it covers", _covered(certificate)), ("Evidence", _evidence(certificate))]
    listed = [(title, list(rows)) for title, rows in found]
    return [(title, rows) for title, rows in listed if rows]


def _measurements(certificate: Claims) -> Iterator[Row]:
    yield "Mean return", f"{certificate.return_.estimate:.5g}"
    for text, claim in certificate.properties.items():
        yield text, f"{'VOID: ' if claim.verdict else ''}measured {claim.estimate:.5g}"


def _behaviour(certificate: Claims) -> Iterator[Row]:
    total, baseline = certificate.return_, names(certificate)[1]
    horizon = f"horizon {certificate.horizon:,}"
    if is_clipped(certificate):
        outside = "{:,} episodes fell outside [{:g}, {:g}]".format(total.clipped, *total.range)
        yield "Mean clipped return", f"{between(total)}; {outside}"
    else:
        yield "Mean return", between(total)
    yield from _difference(total.difference, baseline)
    if total.suggested_range:
        advice = (
            "this is wide because returns could lie anywhere in [{:g}, {:g}]. To narrow it, "
            "declare return_range=({:g}, {:g}) in the task, and certify again"
        )
        yield "", advice.format(*total.range, *total.suggested_range)
    for text, claim in certificate.properties.items():
        verdict = f"{claim.verdict.upper()}: " if claim.verdict else ""
        yield text, f"{verdict}{claim.kind or 'probability'} {between(claim)}, {horizon}"
        yield from _difference(claim.difference, baseline)
        yield from _details(claim)
    if monitor := certificate.monitor:
        yield "Monitor", " ".join(monitor_lines(monitor))


def _difference(gain: Difference | None, baseline: str) -> Iterator[Row]:
    if gain:
        clipped = f"; {gain.clipped:,} of the {baseline}'s were clipped" if gain.clipped else ""
        yield "", f"minus the {baseline}'s: {between(gain)}{clipped}"
        if gain.verdict:
            yield "", f"{gain.verdict.upper()}: at most {gain.allowed:.4g} worse"


def _details(claim: PropertyClaim) -> Iterator[Row]:
    if claim.verdict:
        needed = claim.episodes_to_decide
        count = f"about {needed:,}" if needed else "no feasible number of"
        yield "", f"as measured, {count} episodes decide it"
    for name, example in claim.named_examples.items():
        step = example["first_step"] + len(example["actions"])
        yield "", f"{name}: seed {example['seed']}, settled at step {step}"


def _model_errors(certificate: Claims) -> Iterator[Row]:
    for name, error in (certificate.model_error or {}).items():
        interval = f"{at_least(error.lower, 3)} to {at_most(error.upper, 3)}"
        yield name, f"{interval} (measured {error.measured:.3g}, on {error.formula})"


def _model_fit(certificate: Claims) -> Iterator[Row]:
    if gap := certificate.value_gap:
        clipping = f"; clipped to {gap.most:.4g} in {gap.clipped:,} episodes"
        yield "Value gap, return", bounded(gap) + (clipping if is_clipped(certificate) else "")
    for text, claim in certificate.properties.items():
        if claim.value_gap:
            yield text, f"value gap of its discounted reachability {bounded(claim.value_gap)}"
    losses = {
        "Transition loss L_P": certificate.transition_loss,
        "Reward loss L_R": certificate.reward_loss,
        "Action frequencies' loss": certificate.policy_loss,
    }
    yield from ((name, bounded(loss)) for name, loss in losses.items() if loss)
    if leaving := certificate.support_graph:
        yield "Support graph", f"an episode leaves it with probability {bounded(leaving)}"


def _paper_bounds(certificate: Claims) -> Iterator[Row]:
    if certificate.withdrawn:
        yield "Withdrawn", certificate.withdrawn
    elif certificate.paper_bounds:
        for key, bound in certificate.paper_bounds.by_name.items():
            yield (
                _PAPER_BOUNDS[key],
                f"at most {at_most(bound.upper)}{' (vacuous)' if bound.vacuous else ''}",
            )


def _predictions(certificate: Claims) -> Iterator[Row]:
    model = f"the {certificate.model} model"
    if (teacher := certificate.teacher_return) and not certificate.baseline:
        measured = f"{teacher.estimate:.5g} over {teacher.episodes:,} other episodes"
        interval = f"{at_least(teacher.lower, 5)} to {at_most(teacher.upper, 5)}"
        yield "Teacher's return", f"{measured} ({interval}, outside the joint delta)"
    if certificate.return_.predicted is not None:
        yield "Return", f"{model} predicts {certificate.return_.predicted:.5g}"
    for text, claim in certificate.properties.items():
        if claim.predicted is not None:
            warning = (
                ". Warning: outside the certified interval" if claim.prediction_disagrees else ""
            )
            yield text, f"{model} predicts {claim.predicted:.5g}{warning}"
    if certificate.transition_loss and certificate.reward_loss:
        losses = certificate.transition_loss, certificate.reward_loss
        bounds = [at_most(loss.upper_if_independent or 1) for loss in losses]
        yield "Lemma 3.4", "L_P <= {} and L_R <= {}, if steps were independent".format(*bounds)
    if certificate.latent_states_used:
        used = f"{certificate.latent_states_used:,}, with {certificate.latent_bits} bits"
        yield "Latent states used", used


def _covered(certificate: Claims) -> Iterator[Row]:
    if not certificate.independence:
        return
    for name, player in (("Policy", certificate.policy), ("Baseline", certificate.baseline)):
        if player:
            yield name, player.description + _hashed(player.sha256)
    if certificate.model and certificate.model_sha256:
        yield (
            "Latent model",
            certificate.model + _hashed(certificate.model_sha256[certificate.model]),
        )
    if made := certificate.provenance:
        yield "Environment", str(made.environment)
        yield "Versions", ", ".join(f"{name} {number}" for name, number in made.versions.items())
        yield "Date", f"{made.date} (UTC)"


def _evidence(certificate: Claims) -> Iterator[Row]:
    if not (audit := certificate.independence):
        return
    if certificate.until_decided:
        yield "Stopping", "as soon as every requirement was decided, which the bounds allow for"
    if certificate.attempt:
        yield "Attempt", f"attempt {certificate.attempt} in this folder, counting aborted ones"
    else:
        yield "Attempt", "attempts are counted only with an output folder"
    first = "the first " if audit.distinct_among < certificate.episodes else ""
    played = audit.played + (", each in a new environment" if audit.new_env_per_episode else "")
    yield (
        "Episodes",
        f"{audit.distinct:,} distinct among {first}{audit.distinct_among:,}; played {played}",
    )
    yield from (("Slower because", sentence(clause)) for clause in audit.slower_because or ())
    if (
        certificate.clip_actions
        and certificate.signature
        and Actions.from_spec(certificate.signature["actions"]).real.any()
    ):
        yield "Actions", "clipped to their bounds"
    yield "Tests of independence", "; ".join(audit.checks)
    yield from (("Assumed", sentence(clause)) for clause in audit.assumed)
