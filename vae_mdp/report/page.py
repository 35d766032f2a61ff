"""The reports: one HTML file each, with its figures inside."""

import base64
import contextlib
import re
import shutil
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jinja2
import numpy as np

from vae_mdp.errors import InputError, RunError
from vae_mdp.export import drawing
from vae_mdp.latent.models import LatentModels
from vae_mdp.logic.formulas import atom_names
from vae_mdp.logic.parser import parse_all
from vae_mdp.logic.properties import Property, path_properties
from vae_mdp.pac import headline, summary, wording
from vae_mdp.pac.certificate import Certificate
from vae_mdp.policies.files import shipped_name
from vae_mdp.report import limits, progress, replay_command, states
from vae_mdp.report.canvas import Canvas
from vae_mdp.report.contents import RunContents
from vae_mdp.report.episode import episode_plot
from vae_mdp.report.grid import Cell, Grid
from vae_mdp.report.monitors import monitor_figure
from vae_mdp.report.risk import predicted_along
from vae_mdp.report.shields import shield_figure
from vae_mdp.report.timing import over_time
from vae_mdp.safety.search.record import StoredSearch
from vae_mdp.safety.shield import verdict
from vae_mdp.tasks.signature import Signature
from vae_mdp.vae.controller import LatentPolicy

Drawers = dict[str, Callable[[], Canvas]]  # By name, what draws each figure when it is wanted.

_KEYED_IMAGE = re.compile(r'<img data-key="([\w.-]+)" src="(data:image/png;base64,[\w+/=]+)"')
_MOST_NUMBERS_SHOWN = 10


class _Figures(dict[str, Canvas]):
    """The figures of a page. Those that it has no room for are drawn when they are looked up."""

    def __init__(self, shown: Drawers, every: Drawers) -> None:
        super().__init__({name: draw() for name, draw in shown.items()})
        self._every = every

    def __missing__(self, name: str) -> Canvas:
        # With no threshold, a property's counterexample is called a violating episode.
        other = name.replace("counterexample", "violating episode", 1)
        return self._every[other if other in self._every else name]()


def figures_of(run: RunContents) -> dict[str, Canvas]:
    """The figures of a run's report, by name."""
    shown = _certified_figures(run, limits.PROPERTIES, limits.SHIELDS)
    return _Figures(_fit_figures(run) | shown, _certified_figures(run, None, len(run.shields)))


def render(run: RunContents, earlier_page: str = "") -> str:
    """The page about a run and its latest certificate.

    Args:
        run: What it shows.
        earlier_page: Its figures of training and fitting are reused, if those have not changed.
    """
    fit, is_builtin = _fit_figures(run), run.description["builtin_task"]
    flags = {"run_dir": run.folder, "task": None if is_builtin else replay_command.TASK}
    if own := run.description.get("policy"):
        flags["teacher"] = None if shipped_name(own["sha256"]) else replay_command.POLICY
    return _rendered(
        "run.html.jinja",
        run.certificate,
        fit | _certified_figures(run, limits.PROPERTIES, limits.SHIELDS),
        {name: f"{name}-{run.fit_key}" for name in fit},
        dict(_KEYED_IMAGE.findall(earlier_page)),
        name=run.name,
        run=run.description,
        signature=run.coding.signature,
        training=run.training,
        is_affine=isinstance(run.coding, LatentPolicy) and bool(run.coding.gain),
        refined=run.models and run.models.refined,
        about_bits=run.about_bits,
        remarks=run.remarks,
        left_out=run.left_out,
        states=run.models and states.table(run.models, run.coding),
        steps_ahead=run.models and limits.affordable_steps(run.models.count),
        replay_flags=flags,
        shields=[(one, flags | _shield_flags(one.certificate)) for one in run.shields],
        shield_verdict=verdict,
        monitors=run.monitors,
        searches=[(one, _search_flags(one, flags)) for one in run.searches],
        automaton=_automaton(run),
        least_edge=states.LEAST_EDGE,
    )


def render_certificate(
    certificate: Certificate, replay_flags: Mapping[str, str], title: str = ""
) -> str:
    """The page about a policy that belongs to no run."""
    figures = _property_figures(certificate, None, limits.PROPERTIES)
    return _rendered(
        "policy.html.jinja", certificate, figures, {}, {}, replay_flags=replay_flags, title=title
    )


def render_grid(grid: Grid, links: Mapping[Cell, str]) -> str:
    """The page about a comparison. `links` has the address of each cell's own page."""
    return _rendered("grid.html.jinja", None, {}, {}, {}, grid=grid, links=links)


def _shield_flags(certificate: Certificate) -> dict[str, Any]:
    assert certificate.baseline
    flags: dict[str, Any] = {"shield": certificate.number}
    if not re.fullmatch(r"the \S+ controller", certificate.baseline.description):
        flags["teacher"] = shipped_name(certificate.baseline.sha256) or replay_command.POLICY
    return flags


def _search_flags(search: StoredSearch, flags: dict[str, Any]) -> dict[str, Any]:
    policy = search.record["policy"]
    if policy["is_the_runs"]:
        return flags
    teacher = shipped_name(policy["sha256"]) or replay_command.POLICY
    return {"task": replay_command.TASK, "teacher": teacher}


def _fit_figures(run: RunContents) -> Drawers:
    figures: Drawers = {}
    if not (run.models and run.samples):
        return figures
    if run.training:
        figures = {
            "returns": partial(progress.returns, run.training),
            "training": partial(progress.curves, [run.training]),
            "state_use": partial(progress.state_use, run.training),
        }
    return figures | {
        "state_space": partial(states.state_space, run.models, run.samples),
        "graph": partial(states.graph, run.models),
        "predictions": partial(states.predictions, run.samples),
    }


def _certified_figures(run: RunContents, properties: int | None, shields: int) -> Drawers:
    figures = _property_figures(run.certificate, run.models, properties) if run.certificate else {}
    for shield in run.shields[-shields:]:
        figures[f"shield {shield.certificate.number}"] = partial(shield_figure, shield)
    for monitor in run.monitors[0 if properties is None else -limits.MONITORS :]:
        figures[f"monitor {monitor.certificate.number}"] = partial(monitor_figure, monitor)
    for search in [one for one in run.searches if one.episodes][-(properties or 0) :]:
        signature = Signature.from_dict(search.signature)
        figures[f"search {search.number}"] = partial(episode_plot, search.episodes[0], signature)
    return figures


def _properties(certificate: Certificate | None, most: int | None) -> dict[str, Property]:
    """The properties to draw, by text. Those that fail or are undecided come first.

    A statistic has no figure.
    """
    if not (certificate and certificate.signature):
        return {}
    signature, claims, found = (
        Signature.from_dict(certificate.signature),
        certificate.properties,
        {},
    )
    for text in sorted(claims, key=lambda text: {*claims[text].verdicts} <= {"holds"})[:most]:
        with contextlib.suppress(InputError):  # The grammar may have changed since.
            for prop in path_properties(parse_all(text, signature)):
                found[text] = prop
    return found


def _automaton(run: RunContents) -> str | None:
    """The counted chain as Graphviz draws it, as the address of an image, if that can be had."""
    if not run.models:
        return None
    mdp = run.models.count
    if not shutil.which("dot") or limits.affordable_steps(mdp) < mdp.signature.horizon:
        return None
    asked = list(_properties(run.certificate, limits.PROPERTIES).values())
    try:
        picture = drawing.svg(mdp, run.coding, run.models.regions, asked)
    except RunError:
        return None
    return "data:image/svg+xml;base64," + base64.b64encode(picture.encode()).decode()


def _property_figures(
    certificate: Certificate, models: LatentModels | None, most: int | None
) -> Drawers:
    """For each property, its probability over time and the episodes that were kept."""
    figures: Drawers = {}
    for text, prop in _properties(certificate, most).items():
        if prop.reach and certificate._paths and not certificate.void:
            mdps = models.mdps if models else {}
            figures[f"over time {text}"] = partial(over_time, prop, certificate._paths(), mdps)
        for name in certificate.properties[text].named_examples:
            figures[f"{name} {text}"] = partial(_episode, certificate, models, text, prop, name)
    return figures


def _episode(
    certificate: Certificate, models: LatentModels | None, text: str, prop: Property, name: str
) -> Canvas:
    assert certificate.signature
    signature, claim = Signature.from_dict(certificate.signature), certificate.properties[text]
    example, refined, risk = claim.named_examples[name], models and models.refined, None
    if refined and limits.affordable_steps(refined.mdp) == refined.mdp.signature.horizon:
        risk = predicted_along(refined, prop, example, signature.event_names)
    advice, other = (claim.baseline_actions or {}).get(name), headline.names(certificate)[1]
    return episode_plot(example, signature, risk, advice, other, atom_names(prop.path))


def _rendered(
    template: str,
    certificate: Certificate | None,
    figures: Drawers,
    keys: dict[str, str],
    images: dict[str, str],
    **values: Any,
) -> str:
    """Fill a template. A figure is drawn unless `images` has one under its key in `keys`."""

    def image(name: str) -> str:
        return images.get(keys.get(name, "")) or _image(figures[name]())

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"image": image, "numbers": _numbers, "mean": np.mean}
    environment.globals |= {"summary": summary, "wording": wording, "headline": headline}
    environment.globals |= {"certificate": certificate, "limits": limits, "replay": replay_command}
    environment.globals |= {"figures": figures, "keys": keys}
    return environment.get_template(template).render(**values)


def _image(figure: Canvas) -> str:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The tables show such a name in full.
        return "data:image/png;base64," + base64.b64encode(figure._repr_png_()).decode()


def _numbers(values: list[float]) -> str:
    shown = [f"{round(value, 3) + 0:.3g}" for value in values[:_MOST_NUMBERS_SHOWN]]
    return ", ".join([*shown, "..."] if len(values) > len(shown) else shown)
