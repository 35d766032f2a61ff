"""Every command, with its purpose and its flags."""

from vae_mdp.cli.flags import Flag, flags_of
from vae_mdp.vae.config.abstraction import AbstractionConfig
from vae_mdp.vae.config.teacher import TeacherConfig
from vae_mdp.vae.config.training import Config
from vae_mdp.vae.config.wasserstein import WassersteinSettings

_RUN_DIR = Flag("run_dir", str, "The run folder.", required=True)
_TASK = Flag("task", str, "The task, as file.py:variable or a built-in name such as cartpole.")
TEACHER = [
    Flag(
        "teacher",
        str,
        "The policy: a Stable-Baselines3 .zip, an .onnx or .npz file, a SavedModel folder, a "
        "shipped teacher's name, or file.py:variable for a live model, an Agent or a function.",
    ),
    Flag("teacher_output", str, "Which output of an ONNX file or a SavedModel is the action."),
    Flag(
        "vecnormalize",
        str,
        "A Stable-Baselines3 teacher's VecNormalize file, or none. By default it is looked for "
        "next to the teacher.",
    ),
    Flag("teacher_state", str, "A recurrent ONNX file's wiring, as INPUT=OUTPUT,INPUT=OUTPUT."),
    Flag("teacher_initial_state", str, "Its state at the start, as INPUT=NUMBER. Default: zeros."),
    Flag("teacher_mask", str, "Which input of an ONNX file takes the action mask."),
    Flag("teacher_episode_start", str, "Which input of it takes 1 at an episode's first step."),
    Flag("teacher_channels", str, "Where it takes an image's channels: first or last."),
    Flag("teacher_pixel_divisor", float, "What pixels are divided by before it: 255, or 1."),
]
_CONFIG = Flag("config", str, "A flag file, or a shipped one's name such as cartpole.")
_OBJECTIVE = [
    Flag("objective", str, "What training minimises: elbo or wasserstein. Default: elbo."),
    *flags_of(WassersteinSettings),
]
_PROPERTIES = [
    Flag(
        "property", list, "A property in PRISM's syntax. Repeat it for more. Default: the task's."
    ),
    Flag("properties", list, "A file of properties, as PRISM's .props."),
]
_MODEL = Flag(
    "model",
    str,
    "Which latent model: refined, count, network or explored. Default: refined, if there is one.",
)
_WORKERS = Flag("workers", int, "How many processes to use. Default: one per core.")
_SCHEDULER = Flag("scheduler", str, "The address of a Dask scheduler, in place of --workers.")
_JUNIT = Flag("junit", str, "A JUnit XML file to write, with a test case for each requirement.")
_PLAIN_LOOP = Flag("plain_loop", bool, "Play one episode at a time, with no faster way.")
_UNTIL_DECIDED = Flag(
    "until_decided", bool, "Stop once all is decided. --episodes is then the most."
)
_CONTROLLER_ONLY = Flag(
    "controller_only", bool, "Skip the latent MDP. Repeat without it to add one."
)
_DELTA = Flag("delta", float, "The chance that any claim is wrong. Default: 0.005.")
_ENOUGH_EPISODES = Flag(
    "episodes", int, "How many fresh episodes to certify on. Default: enough for the requirement."
)
_ONE_REQUIREMENT = [
    _RUN_DIR,
    _TASK,
    *TEACHER,
    Flag("property", list, "The one requirement, in PRISM's syntax.", required=True),
]
_CERTIFICATE = [
    *_PROPERTIES,
    Flag("episodes", int, "How many fresh episodes to certify on. Default: 1000."),
    Flag("epsilon", float, "The half-width of each property's interval, in place of --episodes."),
    _DELTA,
    Flag("details", bool, "Print every claim and the evidence, and not only the gist."),
    _JUNIT,
    _WORKERS,
]

COMMANDS: dict[str, tuple[str, list[Flag]]] = {
    "train": (
        "Distil a teacher, then certify and report. Repeat the command to resume.",
        [
            *(_RUN_DIR, _CONFIG, _TASK, *TEACHER, *_CERTIFICATE),
            _CONTROLLER_ONLY,
            *flags_of(Config),
            *_OBJECTIVE,
        ],
    ),
    "abstract": (
        "Make and certify a latent model of a policy as it is. Repeat the command to resume.",
        [
            _RUN_DIR,
            *(flag._replace(required=True) for flag in (_TASK, TEACHER[0])),
            *TEACHER[1:],
            *_CERTIFICATE,
            _SCHEDULER,
            *flags_of(AbstractionConfig),
        ],
    ),
    "certify": (
        "Certify a run's policy, or any teacher, on fresh episodes.",
        [
            Flag("run_dir", str, "The run to certify. One of abstract needs its --teacher too."),
            _TASK,
            *TEACHER,
            Flag("baseline", str, "Another policy, given like --teacher, to compare with."),
            Flag("output", str, "The folder for a teacher's certificate and report."),
            _UNTIL_DECIDED,
            Flag("max_drop", float, "Pass only if certified at most this much behind --baseline."),
            _PLAIN_LOOP,
            *_CERTIFICATE,
            _SCHEDULER,
        ],
    ),
    "compare": (
        "Certify several teachers on several tasks, with one delta for the whole grid.",
        [
            *(
                Flag(flag.name, list, f"{flag.meaning} NAME=VALUE names it. Repeat it.", True)
                for flag in (_TASK, TEACHER[0])
            ),
            *TEACHER[1:],
            Flag("output", str, "The folder for the heat maps and each cell's certificate."),
            _UNTIL_DECIDED,
            _PLAIN_LOOP,
            *_CERTIFICATE,
            _SCHEDULER,
        ],
    ),
    "refine": (
        "Make a run's refined model anew, for new events or with fewer states.",
        [
            _RUN_DIR,
            _TASK,
            *TEACHER,
            *_PROPERTIES,
            Flag("max_states", int, "The most states that it may have. Default: 100000."),
            Flag("episodes", int, "The most episodes to play. Default: 9 times fitting_episodes."),
            _WORKERS,
            _SCHEDULER,
        ],
    ),
    "explore": (
        "Try the other latent actions, and count the explored model for Pmax and Pmin.",
        [
            _RUN_DIR,
            _TASK,
            *TEACHER,
            Flag("episodes", int, "The most episodes to play. Default: 20000."),
            _WORKERS,
            _SCHEDULER,
        ],
    ),
    "search": (
        "Look for failures too rare to sample, and estimate their rate. Repeat it to resume.",
        [
            *_ONE_REQUIREMENT,
            Flag("episodes", int, "The most episodes to play. Default: 10000."),
            _WORKERS,
            _SCHEDULER,
        ],
    ),
    "shield": (
        "Make and certify a shield for a teacher, or else for the run's controller.",
        [
            *_ONE_REQUIREMENT,
            Flag("max_return_loss", float, "The share of the return it may cost. Default: 0.1."),
            Flag("memory", bool, "Let it follow the formula and the clock. Default: true."),
            Flag("exploring_episodes", int, "The most episodes to explore with. Default: 6000."),
            _ENOUGH_EPISODES,
            _DELTA,
            Flag("output", str, "A .c or .onnx file to export the shield to."),
            _JUNIT,
            _WORKERS,
            _SCHEDULER,
        ],
    ),
    "monitor": (
        "Make and certify a monitor that warns before a failure. Repeat the command to resume.",
        [
            *_ONE_REQUIREMENT,
            Flag("lead", int, "How many steps ahead a failure must be announced. Default: 15."),
            Flag("false_alarms", float, "The share of safe episodes with an alarm. Default: 0.05."),
            Flag("training_episodes", int, "How many set the threshold. Default: 1000 or more."),
            _ENOUGH_EPISODES,
            _DELTA,
            Flag("output", str, "A .c or .onnx file to export the monitor to."),
            _JUNIT,
            _WORKERS,
            _SCHEDULER,
        ],
    ),
    "check": (
        "Answer properties on a latent model, and bound them by the latest certificate.",
        [
            _RUN_DIR,
            *_PROPERTIES,
            Flag("engine", str, "The solver: scipy (default) or storm."),
            _MODEL,
        ],
    ),
    "export": (
        "Write a latent model for a model checker, its picture, or the controller.",
        [
            _RUN_DIR,
            Flag("output", str, "The file to write.", required=True),
            Flag(
                "format",
                str,
                "One of drn, prism, jani, umb, dot, svg, onnx and c. Default: the output's suffix.",
            ),
            Flag("kind", str, "Write the chain that the policy induces (default), or the mdp."),
            _MODEL,
            *_PROPERTIES,
            Flag("shield", int, "Write the shield with this number instead, as c or onnx."),
            Flag("monitor", int, "Write the monitor with this number instead, as c or onnx."),
        ],
    ),
    "report": (
        "Write the HTML report, with the latest certificate.",
        [
            _RUN_DIR,
            Flag("output", str, "The file to write. Default: report.html in the run folder."),
        ],
    ),
    "replay": (
        "Print the episode of one seed, such as a counterexample's, or film it.",
        [
            Flag("run_dir", str, "A run folder, or the folder of a teacher's certificate."),
            Flag("seed", str, "The episode's seed, or a search's such as 7+12:340.", required=True),
            Flag("video", str, "A .gif or .mp4 file to film it to, if the environment renders."),
            Flag("shield", int, "Play behind the run's shield with this number."),
            _TASK,
            *TEACHER,
        ],
    ),
    "train-teacher": (
        "Train a DQN or SAC teacher with TF-Agents.",
        [
            Flag("output", str, "The new .npz file to write.", required=True),
            _CONFIG,
            _TASK,
            *flags_of(TeacherConfig),
        ],
    ),
    "tune": (
        "Search the settings of `train`, and certify the best. Repeat the command to resume.",
        [
            Flag("tune_dir", str, "The folder for the trials and best.flags.", required=True),
            Flag("minutes", float, "The search's budget of time, over all calls. Default: 60."),
            Flag("trials", int, "The most trials, over all calls. Default: 1000."),
            _CONFIG._replace(
                meaning=f"{_CONFIG.meaning} The search starts from its values. A setting that is "
                "given as a flag is fixed."
            ),
            *(_TASK, *TEACHER, *_CERTIFICATE, _SCHEDULER, _CONTROLLER_ONLY),
            *(*flags_of(Config), *_OBJECTIVE),
        ],
    ),
    "sweep": (
        "Train configs by seeds, and draw the paper's figures. Repeat the command to resume.",
        [
            Flag("sweep_dir", str, "The folder for all the runs.", required=True),
            Flag("config", list, f"{_CONFIG.meaning} Repeat it for more.", required=True),
            Flag("seeds", int, "Run the seeds from 0 to this number less one. Default: 5."),
            *(_TASK, *TEACHER, _WORKERS, _SCHEDULER),
            *(flag for flag in flags_of(Config) if flag.name != "seed"),
            *_OBJECTIVE,
        ],
    ),
}
