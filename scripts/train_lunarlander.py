"""`vae-mdp train --config=lunarlander`. It takes that command's flags, which override these."""

import sys

from vae_mdp.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", "--config=lunarlander", "--run_dir=runs/lunarlander", *sys.argv[1:]]))
