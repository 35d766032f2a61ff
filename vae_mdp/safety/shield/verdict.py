"""Whether a shield does what was asked of it, and that in words."""

from typing import Any, NamedTuple

import numpy as np

from vae_mdp.pac import headline
from vae_mdp.pac.certificate import Certificate
from vae_mdp.safety.shield.rule import Rule
from vae_mdp.safety.shield.trials import return_floor


class StoredShield(NamedTuple):
    """A shield with all that is known about it.

    Attributes:
        record: How it was chosen, and how often it overrides. See docs/shields.md.
        rows: [steps, observation size] Some steps of episodes behind it.
        overridden: [steps] Whether it intervened in each of them.
    """

    rule: Rule
    certificate: Certificate
    record: dict[str, Any]
    rows: np.ndarray
    overridden: np.ndarray


def keeps_return(shield: StoredShield) -> bool:
    """Whether the mean return of the certificate's episodes is at or above the floor."""
    difference = shield.certificate.return_.difference
    assert difference
    floor = return_floor(difference.baseline, shield.record["max_return_loss"])
    return difference.baseline + difference.estimate >= floor


def passed(shield: StoredShield) -> bool:
    """Whether the requirement is certified, at no more than the allowed cost."""
    return shield.certificate.passed and keeps_return(shield)


def verdict_of(shield: StoredShield) -> str:
    """Its certificate's verdict, or "failed" if that is valid and the shield costs too much."""
    certificate = shield.certificate
    return certificate.verdict if certificate.void or keeps_return(shield) else "failed"


def gist(shield: StoredShield) -> list[str]:
    """The lines that printing a shield gives: the verdict first, and then what bears on it."""
    certificate, (outcome, *others) = shield.certificate, sentences(shield)
    if certificate.void:
        return [*headline.gist(certificate), outcome, *others]
    if verdict_of(shield) != certificate.verdict == "undecided":
        outcome += " It also lost more of the return than max_return_loss allows."
    first = f"{verdict_of(shield).upper()}: {outcome} {headline.evidence_line(certificate)}"
    return [first, *others, *headline.gist(certificate)[1:]]


def sentences(shield: StoredShield) -> list[str]:
    """The outcome, what the shield does, and what else was on offer if it falls short."""
    record = shield.record
    lines = [_outcome(shield)]
    if record["chosen"] == 0:
        lines.append("No shield beat the policy alone within the floor, so all actions pass.")
    else:
        lines.append(
            f"It overrode {record['overridden']:.2%} of the steps in "
            f"{record['overridden_episodes']:,} episodes (an estimate)."
        )
    if memory := shield.rule.memory:
        atoms = "".join(f'"{name}", ' for name in memory.atoms)
        lines.append(f"It follows {atoms}{'and ' if atoms else ''}the time: use `wrap` or `step`.")
    if shield.rule.masked:
        lines.append("It keeps to the action masks, which it must be given.")
    safest = min(record["candidates"], key=lambda one: (one["failures"], -one["return"]))
    chosen = record["candidates"][record["chosen"]]
    too_costly = safest["failures"] < chosen["failures"] and safest["return"] < record["floor"]
    if too_costly and not passed(shield):
        lines.append(
            f"On validation episodes it {_figures(chosen)}. A safer one {_figures(safest)}, below "
            f"the floor of {record['floor']:.4g}. A larger max_return_loss admits it."
        )
    return lines


def _outcome(shield: StoredShield) -> str:
    certificate, text = shield.certificate, shield.record["property"]
    verdict, allowed = certificate.properties[text].verdict, shield.record["max_return_loss"]
    floor = f"{allowed * 100:g}% of the return"
    if certificate.void:
        return "The shield's certificate is void, so nothing is guaranteed."
    if verdict == "undecided":
        return (
            f"No shield was shown to meet {text}: the certificate is undecided. "
            "This is the best trade-off found."
        )
    if verdict == "fails":
        return f"No shield was found that meets {text}. This is the best trade-off found."
    if not keeps_return(shield):
        return f"On fresh episodes the best shield found lost more than {floor}."
    meets = f"is certified to meet {text}" if verdict else f"has certified bounds for {text}"
    return f"The shielded policy {meets}. As measured, it lost no more than {floor}."


def _figures(candidate: dict[str, Any]) -> str:
    return f"failed in {candidate['failures']:.1%} with a return of {candidate['return']:.4g}"
