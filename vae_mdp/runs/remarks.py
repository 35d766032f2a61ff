"""What a reader must know wherever a latent model's answers are shown."""

from vae_mdp.latent.exploration.explored import FEW
from vae_mdp.pac.certificate import Certificate
from vae_mdp.pac.headline import about_error
from vae_mdp.runs.folder import RunFolder


def remarks_on(folder: RunFolder, certificate: Certificate | None, model: str) -> list[str]:
    """Sentences on how far one of a run's models can be believed."""
    if model == "explored":
        return [_about_exploration(folder)]
    refined = folder.abstraction.refined
    if certificate and certificate.void:
        return ["The latest certificate is void, so nothing is guaranteed. Print it to see why."]
    errors = (certificate and certificate.model_error) or {}
    if certificate and model in errors:
        return [about_error(model, errors[model], certificate.delta)]
    if refined and model == "refined":
        return [
            "On {held_out_episodes:,} held-out episodes the refined model's largest miss was "
            "{error:.2g}, sampling noise included. Certify again to bound it.".format(
                **refined.figures
            )
        ]
    return [f"The {model} model's error has not been measured. A new certificate bounds it."]


def about_bits(folder: RunFolder) -> list[str]:
    """Sentences on what the latent states of a run of `abstract` are made of."""
    layout, is_vae = folder.coding.layout, folder.settings.encoder == "vae"
    first, said = layout.hard_bits, []
    if is_vae:
        said.append(f"Bits {first} to {layout.bits - 1} of a code were learnt by a VAE-MDP.")
    for record in folder.risk_records:
        last, subject = first + record["bits"] - 1, "The latent states carry no"
        if record["bits"] and is_vae:
            subject = "It was trained to decode the"
        elif record["bits"]:
            subject = f"Bits {first} to {last} of a code give the level of the"
        counts = "Of {episodes:,} episodes, {provoked:,} had noise and {failures:,} failed"
        text = " ".join(record["property"].split())
        said.append(f"{subject} risk of {text}. {counts.format(**record)}.")
        first = last + 1
    return said if folder.risk_records else [*said, "No formula is required, so none has a risk."]


def _about_exploration(folder: RunFolder) -> str:
    return (
        "The explored model has {choices:,} choices, of which {thin_choices:,} were tried fewer "
        "than {few} times. It leaves out {untried_choices:,} that were never tried, and a state "
        "with none stays as it is. Its error is not measured: an optimum can be too high or too "
        "low. Certify run.optimal_policy(...) to bound it on one side."
    ).format(few=FEW, **folder.explored.figures)
