"""`vae-mdp train --config=cartpole`. It takes that command's flags, which override these."""

import sys

from vae_mdp.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", "--config=cartpole", "--run_dir=runs/cartpole", *sys.argv[1:]]))
