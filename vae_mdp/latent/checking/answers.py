"""Answers on a latent model, each marked as a prediction or given a guarantee from episodes."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from vae_mdp._support.validation import checked
from vae_mdp.errors import InputError
from vae_mdp.latent.checking.engines import Engine, ScipyEngine
from vae_mdp.latent.checking.evaluation import Evaluator
from vae_mdp.latent.checking.predictions import why_unknown
from vae_mdp.latent.checking.storm import running_storm
from vae_mdp.latent.checking.systems import System
from vae_mdp.latent.mdp import LatentMdp
from vae_mdp.latent.models import LatentModels
from vae_mdp.logic import formulas, parser, quantities, signals
from vae_mdp.logic.automaton import TooLargeError
from vae_mdp.logic.properties import Property, Question, Requirement, Statistic
from vae_mdp.tasks.signature import Signature

Content = dict[str, Any]
_UNPROVEN = "A prediction, with no guarantee."
_UNDECLARED = "No guarantee: what is asked of a signal must be declared beforehand. Certify it."
_VERDICTS = {
    "holds": "PASSED for episodes of at most {} steps: the guarantee meets the threshold.",
    "fails": "FAILED for episodes of at most {} steps: the guarantee refutes the threshold.",
    "undecided": "No guarantee decides the threshold for episodes of at most {} steps.",
}


class Guarantee(NamedTuple):
    """What the latest certificate proves about a formula in the real environment."""

    content: Content  # For to_dict(): lower, upper, delta and more.
    sentence: str  # The same in words.


class Answers:
    """What `Run.check` returns. Print it to read it."""

    def __init__(self, content: Content, lines: Sequence[str]) -> None:
        self._content, self._lines = content, lines

    def to_dict(self) -> Content:
        """The answers as plain data.

        Returns:
            "properties" maps each property's text to "predicted" (None if the model cannot tell)
            and "guarantee" (None if there is none). One with a threshold also has "met", which is
            the model's answer, and "verdict", which is the guarantee's: "holds", "fails" or
            "undecided". Beside it are "horizon", "discount", "discounted_return" and "mass_cut".
        """
        return copy.deepcopy(self._content)

    @property
    def passed(self) -> bool:
        """Whether no threshold is missed. Its guarantee decides each, or failing that the model.

        So a pass is no guarantee, unless every "verdict" is "holds".
        """
        return all(
            answer["verdict"] == "holds" or (answer["verdict"] == "undecided" and answer["met"])
            for answer in self._content["properties"].values()
            if "verdict" in answer
        )

    def __repr__(self) -> str:
        return "\n".join(self._lines)


def check(
    abstraction: LatentModels,
    model_name: str,
    texts: parser.Texts,
    engine: str,
    guarantee_of: Callable[[Property | Statistic], Guarantee | None],
    signature: Signature | None = None,
    remarks: Sequence[str] = (),
) -> Answers:
    """Answer properties, and give the discounted return, on one of a run's models.

    Args:
        abstraction: The run's models.
        model_name: Which of them to ask.
        texts: The properties.
        engine: "scipy" or "storm".
        guarantee_of: Called for each property that episodes decide, and each statistic.
        signature: The task's, if it names events or signals that the model does not know.
        remarks: Sentences about this model, such as its measured error, to print at the end.
    """
    mdp = abstraction.model(model_name)
    use_storm = checked("engine", engine, str, ("scipy", "storm")) == "storm"
    questions = parser.parse_questions(texts, signature or mdp.signature)
    discount = mdp.signature.discount
    answers, lines = {}, []
    with contextlib.ExitStack() as stack:
        solver: Engine = ScipyEngine()
        if use_storm:
            solver = stack.enter_context(running_storm())
        evaluator = Evaluator(mdp, solver)
        for question in questions:
            prop = question.for_episodes()
            guarantee = guarantee_of(prop) if prop else None
            answer, sentences = _answer(question, mdp, model_name, evaluator, guarantee)
            answers[question.text] = answer
            lines += [question.text.strip(), *(f"  {sentence}" for sentence in sentences)]
        total = evaluator.from_start(
            quantities.Reward(quantities.NET, None, mdp.signature.horizon, discount=discount)
        )
    lines += [
        f"Discounted return (gamma {discount:g}, horizon {mdp.signature.horizon})",
        f"  {total:.9g} on the latent model",
    ]
    mass_cut = abstraction.mass_cut if mdp is abstraction.network else 0.0
    content = {"discount": discount, "discounted_return": total, "mass_cut": mass_cut}
    lines += [f"  {_UNPROVEN}", *_about_the_cut(mass_cut), *remarks]
    return Answers({**content, "horizon": mdp.signature.horizon, "properties": answers}, lines)


def _answer(
    question: Question,
    mdp: LatentMdp,
    model_name: str,
    evaluator: Evaluator,
    guarantee: Guarantee | None,
) -> tuple[Content, list[str]]:
    """The entry of to_dict(), and the same in sentences."""
    subject, requirement = question.subject, question.requirement
    if isinstance(subject, formulas.Formula):
        requirement = Requirement(">=", 1.0)
    value, met = None, False
    if reason := why_unknown(subject, mdp):
        sentences = [f"No prediction: {reason}."]
    else:
        try:
            value = evaluator.from_start(subject)
            met = bool(requirement and evaluator.meets(subject, value, requirement))
            verdict = f", which {'meets' if met else 'misses'} the threshold" if requirement else ""
            sentences = [
                f"{value:.9g} on the latent model{verdict}",
                *_caveats(question, mdp, model_name),
            ]
        except InputError as error:
            if not (guarantee and isinstance(error, TooLargeError)):
                raise InputError(f"cannot check {question.text.strip()}: {error}") from None
            value, sentences = None, [f"No prediction: {error}."]
    if guarantee or value is not None:
        sentences.append(guarantee.sentence if guarantee else _UNPROVEN)
    elif signals.signal_names(subject) and question.for_episodes():
        sentences.append(_UNDECLARED)
    answer: Content = {"predicted": value, "guarantee": guarantee and guarantee.content}
    if requirement:
        proven = "undecided"
        if guarantee:
            proven = requirement.verdict(guarantee.content["lower"], guarantee.content["upper"])
        answer |= {"met": met, "verdict": proven}
        sentences.append(_VERDICTS[proven].format(mdp.signature.horizon))
    return answer, sentences


def _caveats(question: Question, mdp: LatentMdp, model_name: str) -> Iterator[str]:
    """What a reader must know so as not to mistake the number."""
    parts = list(formulas.nodes(question.root))
    if isinstance(question.subject, formulas.Formula):
        yield "That is the share of the start distribution in which the formula is true."
    if any(getattr(part, "optimum", None) for part in parts):
        yield from _about_the_choices(mdp, model_name)
    if any(isinstance(part, quantities.LongRun) for part in parts):
        yield "A long-run average ignores the horizon."
    if any(isinstance(part, quantities.Reward) and part.target for part in parts):
        yield "The sum stops at the target, or else at the horizon."


def _about_the_choices(mdp: LatentMdp, model_name: str) -> Iterator[str]:
    if System.choices_of(mdp, "max").is_chain:
        yield (
            "This model offers one action in each state, so the best and the worst policy are "
            "both the run's own. That says nothing about other actions."
        )
    elif model_name == "refined":
        yield (
            "This model offers several actions only where the run's own policy takes them, "
            "often in different situations. That says nothing about other policies."
        )


def _about_the_cut(mass_cut: float) -> Iterator[str]:
    if mass_cut:
        yield (
            f"At an average step, the network gives {mass_cut:.2%} of its probability to states "
            "that this model leaves out. The rest was scaled up to 1, so the larger this share, "
            "the less these answers are the network's own."
        )
