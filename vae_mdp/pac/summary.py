"""A certificate in plain words, for the terminal, notebooks and the report."""

import decimal
import html
import textwrap
from collections.abc import Iterator
from typing import Any

from vae_mdp.pac.claims import possible_returns
from vae_mdp.tasks.episodes import UNSEEDED

Content = dict[str, Any]
Row = tuple[str, str]

_PAPER_BOUNDS = {
    "reward_bisimulation": "Bisimulation, rewards",
    "label_bisimulation": "Bisimulation, labels",
    "return_gap": "Value gap, return",
    "reachability_gap": "Value gap, reachability",
}


def at_most(value: float, digits: int = 4) -> str:
    """Rounds up, so that a printed bound is never tighter than the proven one."""
    return _rounded(value, digits, decimal.ROUND_CEILING)


def at_least(value: float, digits: int = 4) -> str:
    return _rounded(value, digits, decimal.ROUND_FLOOR)


def confidence(delta: float) -> str:
    return f"{at_least(round(100 * (1 - delta), 11), 13)}%"


def is_clipped(content: Content) -> bool:
    """Whether the rewards allow a return outside its range. No episode need have shown one."""
    least, greatest = possible_returns(content["reward_range"], content["horizon"])
    low, high = content["return"]["range"]
    return low > least or high < greatest


def as_text(content: Content) -> str:
    lines = []
    for title, rows in _sections(content):
        lines += ["", title]
        for name, statement in rows:
            if len(name) > 24:
                lines.append(f"  {name}")
            start = f"  {name if len(name) <= 24 else '':<26}"
            lines += textwrap.wrap(statement, 100, initial_indent=start, subsequent_indent=" " * 28)
    return "\n".join(lines[1:])


def as_html(content: Content) -> str:
    cell = '<td style="text-align:left">{}</td>'
    parts = []
    for title, rows in _sections(content):
        cells = ("".join(cell.format(html.escape(text)) for text in row) for row in rows)
        body = "".join(f"<tr>{row}</tr>" for row in cells)
        parts.append(f'<h3>{html.escape(title)}</h3><table class="claims">{body}</table>')
    return "".join(parts)


def _sections(content: Content) -> list[tuple[str, list[Row]]]:
    certified = (
        f"Certified together with {confidence(content['delta'])} confidence, "
        f"from {content['episodes']:,} fresh, independent episodes"
    )
    if task := content.get("task"):
        certified += f" of {task}"
    doubt = [("Warning", [("Independence", UNSEEDED)])]
    return [
        *doubt * (not content.get("seed_fixes_episode", True)),
        (certified, [*_behaviour(content), *_model_fit(content)]),
        ("The paper's bounds, from the certified losses", list(_paper_bounds(content))),
        ("Not guaranteed: predictions and comparisons", list(_predictions(content))),
    ]


def _behaviour(content: Content) -> Iterator[Row]:
    claim = content["return"]
    statement = f"{at_least(claim['lower'], 5)} to {at_most(claim['upper'], 5)}"
    statement += f" (measured {claim['estimate']:.5g})"
    if clipped := is_clipped(content):
        low, high = claim["range"]
        statement += f"; {claim['clipped']:,} episodes fell outside [{low:g}, {high:g}]"
    yield "Mean clipped return" if clipped else "Mean return", statement
    for text, claim in content["properties"].items():
        interval = f"{at_least(claim['lower'], 5)} to {at_most(claim['upper'], 5)}"
        yield text, f"{_verdict(claim)}probability {interval} (measured {claim['estimate']:.5g})"
        if "verdict" in claim:
            needed = claim["episodes_to_decide"]
            count = f"about {needed:,}" if needed else "no feasible number of"
            yield "", f"at the measured rate, {count} episodes decide it"
        if example := claim["counterexample"]:
            step = example["first_step"] + len(example["actions"])
            yield "", f"counterexample: seed {example['seed']}, settled at step {step}"
        yield "", f"value gap of its discounted reachability {_bounded(claim['value_gap'])}"


def _model_fit(content: Content) -> Iterator[Row]:
    gap = content["value_gap"]
    clipping = f"; clipped to {gap['most']:.4g} in {gap['clipped']:,} episodes"
    yield "Value gap, return", _bounded(gap) + clipping * is_clipped(content)
    yield "Transition loss L_P", _bounded(content["transition_loss"])
    yield "Reward loss L_R", _bounded(content["reward_loss"])
    leaving = _bounded(content["support_graph"])
    yield "Support graph", f"an episode leaves it with probability {leaving}"


def _paper_bounds(content: Content) -> Iterator[Row]:
    for key, name in _PAPER_BOUNDS.items():
        bound = content["paper_bounds"][key]
        yield name, f"at most {at_most(bound['upper'])}" + " (vacuous)" * bound["vacuous"]


def _predictions(content: Content) -> Iterator[Row]:
    teacher = content["teacher_return"]
    measured = f"{teacher['estimate']:.5g} over {teacher['episodes']:,} other episodes"
    interval = f"{at_least(teacher['lower'], 5)} to {at_most(teacher['upper'], 5)}"
    yield "Teacher's return", f"{measured} ({interval}, outside the joint delta)"
    yield "Latent model's return", f"{content['return']['predicted']:.5g}"
    for text, claim in content["properties"].items():
        warning = ". Warning: outside the certified interval" * claim["prediction_disagrees"]
        yield text, f"the latent model predicts {claim['predicted']:.5g}{warning}"
    losses = [
        at_most(content[key]["upper_if_independent"]) for key in ("transition_loss", "reward_loss")
    ]
    yield "Lemma 3.4", "L_P <= {} and L_R <= {}, if steps were independent".format(*losses)
    yield (
        "Latent states used",
        f"{content['latent_states_used']:,}, with {content['latent_bits']} bits",
    )


def _verdict(claim: Content) -> str:
    return f"{claim['verdict'].upper()}: " if "verdict" in claim else ""


def _bounded(claim: Content) -> str:
    return f"at most {at_most(claim['upper'])} (measured {round(claim['estimate'], 12):.4g})"


def _rounded(value: float, digits: int, rounding: str) -> str:
    rounded = decimal.Context(digits, rounding).create_decimal(repr(float(value)))
    return f"{float(rounded):.15g}"
