"""`vae-mdp train --config=acrobot`. It takes that command's flags, which override these."""

import sys

from vae_mdp.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", "--config=acrobot", "--run_dir=runs/acrobot", *sys.argv[1:]]))
