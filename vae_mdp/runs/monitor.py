"""A monitor, as users hold it."""

import html
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from vae_mdp._support import records, storage
from vae_mdp.errors import InputError
from vae_mdp.export import monitor_files
from vae_mdp.export.files import checked_output
from vae_mdp.pac import headline, junit
from vae_mdp.pac.certificate import Certificate
from vae_mdp.safety.monitor import StoredMonitor

_SHOWN = ("learnt_from", "threshold_from", "drivers")  # Of the record. The report has the rest.


class Monitor:
    """Warns before a requirement fails. It comes from `Run.monitor` or `Run.monitors`.

    It has no memory. Its certified rates hold for the policy that it was made for, as long as
    nothing reacts to its alarms.
    """

    def __init__(self, stored: StoredMonitor) -> None:
        assert stored.certificate.monitor
        self._stored, self._alarm, self._claim = stored, stored.alarm, stored.certificate.monitor

    def __call__(self, observations: Any) -> np.ndarray:
        """Say which observations raise the alarm. One with a NaN or an infinity does.

        Args:
            observations: A batch in the observation space's structure, such as [batch, 4]. Where
                observations are images, a dict of the latest step's signals, each [batch].

        Returns:
            Booleans [batch].

        Raises:
            InputError: The batch has another shape.
        """
        return self._alarm.sounds(self.risk(observations))

    def risk(self, observations: Any) -> np.ndarray:
        """The number that is held against `threshold`. It orders states, and is no probability.

        Args:
            observations: As for calling the monitor.

        Returns:
            Floats [batch], with NaN for an observation that is not finite.

        Raises:
            InputError: The batch has another shape.
        """
        signals = self._alarm.signals
        if signals and not (isinstance(observations, Mapping) and {*signals} <= {*observations}):
            raise InputError(
                f"this monitor reads signals, not observations: give it a dict of {list(signals)}"
            )
        return self._alarm.risks(self._alarm.space.flatten(observations))

    @property
    def threshold(self) -> float:
        """A `risk` above it raises the alarm."""
        return self._alarm.threshold

    @property
    def certificate(self) -> Certificate:
        """The policy's certificate on the same episodes. Its table has each one's first alarm."""
        return self._stored.certificate

    @property
    def passed(self) -> bool:
        """Whether few enough false alarms are certified, and a recall that beats chance."""
        return self._claim.verdict == "passed"

    def to_dict(self) -> dict[str, Any]:
        """The monitor's figures as plain data.

        Returns:
            "recall" and "false_alarms", each with its "estimate" and its certified "lower" and
            "upper" bounds, and the other keys that the manual's page on monitors lists.
        """
        certificate = self.certificate
        return {
            **records.to_plain(self._claim),
            "passed": self.passed,
            "delta": certificate.delta,
            "episodes": certificate.episodes,
            "void": certificate.void,
            "threshold": self.threshold,
            **storage.as_json({key: self._stored.record[key] for key in _SHOWN}),
        }

    def export(self, output: str | Path, format: str | None = None) -> list[Path]:
        """Write the monitor as a file that raises the same alarms.

        Args:
            output: The file.
            format: c or onnx. Default: the suffix of `output`.

        Returns:
            The paths written.

        Raises:
            InputError: There is no such format, or the output cannot be such a file.
        """
        path, chosen = checked_output(output, format, monitor_files.WRITERS)
        storage.write_bytes(path, monitor_files.WRITERS[chosen](self._alarm))
        return [path]

    def junit(self, path: str | Path) -> Path:
        """Write a JUnit XML file, with one test case that passes if the monitor has `passed`.

        Args:
            path: The file.

        Returns:
            The path written.

        Raises:
            InputError: It cannot be written, or holds something else than a JUnit file.
        """
        (first, *rest), verdict = headline.monitor_gist(self.certificate), self._claim.verdict
        outcome = {"passed": "holds", "failed": "fails"}.get(verdict, verdict)
        name = f"monitor of {self._claim.property.strip()}"
        case = junit.Case(name, outcome, first, "\n".join(rest))
        return junit.write(path, [(junit.suite_name(self.certificate), [case])])

    def __repr__(self) -> str:
        return "\n".join(headline.monitor_gist(self.certificate))

    def _repr_html_(self) -> str:
        return "".join(f"<p>{html.escape(line)}</p>" for line in repr(self).splitlines())
