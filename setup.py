import runpy
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent

setup(
    name="vae_mdp",
    version=runpy.run_path(str(HERE / "vae_mdp/version.py"))["__version__"],
    description="Certifies RL policies with PAC bounds, and distils them into latent MDPs",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    # configs/ is the one source of the flag files. A wheel carries it inside the package.
    packages=[
        *find_packages(include=["vae_mdp*"]),
        "vae_mdp.policies.shipped",
        *(f"vae_mdp.configs{folder}" for folder in ("", ".paper", ".teachers", ".wae")),
    ],
    package_dir={"vae_mdp": "vae_mdp", "vae_mdp.configs": "configs"},
    package_data={"": ["*.flags", "*.jinja", "*.npz", "py.typed"]},
    entry_points={"console_scripts": ["vae-mdp = vae_mdp.cli.main:main"]},
    # No upper bounds, and low lower ones: this must fit into the environment of a user's policy.
    install_requires=[
        "absl-py>=1",
        "cloudpickle>=2",
        "filelock>=3.8",
        "gymnasium>=0.28.1",
        "jinja2>=3",
        "lark>=1.1",
        "loky>=3.4",
        "matplotlib>=3.6",
        "numpy>=1.24.1",
        "pillow>=9.1",
        "scikit-learn>=1.2",
        "scipy>=1.12",
        "threadpoolctl>=3",
        "tqdm>=4.62",
    ],
    extras_require={
        # TF-Agents 0.19 is the last release. It fixes these, and with them Python 3.11.
        "train": [
            "tf-agents~=0.19.0",
            "tensorflow~=2.15.0",
            "tensorflow-probability~=0.23.0",
            "dm-reverb~=0.14.0; sys_platform == 'linux' and platform_machine == 'x86_64'",
            "gym==0.23.0",
            "numpy<2",
            "typing-extensions==4.5.0",
        ],
        # Gymnasium's Box2D tasks import pygame. Its fork would overwrite the one TF-Agents pins.
        "box2d": [
            "box2d>=2.3.10,<2.4",
            "pygame; python_version < '3.12'",
            "pygame-ce; python_version >= '3.12'",
        ],
        "dask": ["dask[distributed]"],
        "docs": ["mkdocs>=1.6,<2", "mkdocs-material", "mkdocstrings[python]"],
        "gymnasium": [],  # Always installed. The name stays for commands that ask for it.
        # With typing-extensions 4.5, IPython 8.23 installs but its kernel dies.
        "notebook": ["ipython<8.23", "ipykernel<7", "jupyter-client<8.7", "ipywidgets"],
        "onnx": ["onnx>=1.14", "onnxruntime"],
        "storm": ["stormpy>=2,<3"],
        "tune": ["optuna>=5,<6"],
        "dev": [
            *("aalpy", "build", "hypothesis", "momba[engine]", "mypy", "nbclient", "psutil"),
            *("pytest", "pytest-xdist", "ruff", "setuptools>=64"),
        ],
    },
)
