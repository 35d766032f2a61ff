"""`vae-mdp train --config=pendulum`. It takes that command's flags, which override these."""

import sys

from vae_mdp.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", "--config=pendulum", "--run_dir=runs/pendulum", *sys.argv[1:]]))
