"""What a certificate's episodes show about a monitor: its recall, and its rate of false alarms.

Given how many episodes fail, the announced ones among them are binomial, and so are the false
alarms among the others. So Clopper and Pearson's bounds hold, although those numbers are random.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from vae_mdp.latent.failures import verdicts
from vae_mdp.logic.properties import Property
from vae_mdp.pac.claims import MonitorClaim, Rate
from vae_mdp.pac.intervals import Confidence, binomial_interval
from vae_mdp.sampling.episodes import Episodes

FIRST_ALARM, FAILED_AT, NEVER = "first alarm", "failed at", -1

# Shares of delta: for each of the two bounds that matter, for each opposite one, and for all that
# the certificate says about the policy.
FOR_SHOWING, _FOR_REFUTING, FOR_THE_POLICY = 0.45, 0.025, 0.05
# With fewer, even announcing every failure would not show a recall of a half.
_LEAST_USEFUL_RECALL = 0.5


@dataclass(frozen=True)
class AlarmMeter:
    """Holds a monitor that is fixed against episodes.

    Attributes:
        sounds: Gives booleans [states] for some episodes.
        prop: The requirement whose failures it should announce.
        lead: How many steps ahead.
        allowed: The share of safe episodes that may have an alarm.
        sha256: The hash of the monitor's file.
    """

    sounds: Callable[[Episodes], np.ndarray]
    prop: Property
    lead: int
    allowed: float
    sha256: str | None = None

    def __call__(self, episodes: Episodes) -> dict[str, np.ndarray]:
        """The steps before each episode's first alarm and before its failure, or NEVER.

        No action follows an episode's last observation, so the monitor is not asked about that.
        """
        first = episodes.steps_until(self.sounds(episodes))
        fails, settled = verdicts(self.prop, episodes)
        return {
            FIRST_ALARM: np.where(first < episodes.lengths, first, NEVER),
            FAILED_AT: np.where(fails, settled, NEVER),
        }

    def claim(self, table: Mapping[str, np.ndarray], delta: float) -> MonitorClaim:
        """Bound both rates. A `delta` of 0 gives the trivial bounds of a void certificate."""
        first, settled = table[FIRST_ALARM], table[FAILED_AT]
        fails, sounded = settled != NEVER, first != NEVER
        announced = fails & sounded & (settled - first >= self.lead)
        showing, refuting = FOR_SHOWING * delta, _FOR_REFUTING * delta
        recall = _rate(announced[fails], showing, refuting)
        false_alarms = _rate(sounded[~fails], refuting, showing)
        too_few = _rate(fails[fails], showing, refuting).lower < _LEAST_USEFUL_RECALL
        ahead = (settled - first)[announced]
        return MonitorClaim(
            property=self.prop.text,
            lead=self.lead,
            allowed=self.allowed,
            sha256=self.sha256,
            verdict=self._verdict(recall, false_alarms, too_few) if delta else "void",
            recall=recall,
            false_alarms=false_alarms,
            too_few_failures=too_few,
            steps_ahead=[int(np.percentile(ahead, x)) for x in (10, 50, 90) if ahead.size],
            announced_at_start=int((announced & (first == 0)).sum()),
            failed_before_lead=int((fails & (settled < self.lead)).sum()),
        )

    def _verdict(self, recall: Rate, false_alarms: Rate, too_few: bool) -> str:
        """A monitor that never sounds has no false alarm, so passing takes some recall too."""
        if false_alarms.lower > self.allowed or recall.upper <= self.allowed:
            return "failed"
        is_shown = false_alarms.upper <= self.allowed < recall.lower
        return "passed" if is_shown and not too_few else "undecided"


def _rate(outcomes: np.ndarray, below: float, above: float) -> Rate:
    count, episodes = int(outcomes.sum()), len(outcomes)
    lower, upper = binomial_interval(count, episodes, Confidence(below, above, episodes))
    estimate = count / episodes if episodes else None
    return Rate(estimate, lower, upper, below + above, count, episodes)
