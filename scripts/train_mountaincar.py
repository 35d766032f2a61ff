"""`vae-mdp train --config=mountaincar`. It takes that command's flags, which override these."""

import sys

from vae_mdp.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", "--config=mountaincar", "--run_dir=runs/mountaincar", *sys.argv[1:]]))
