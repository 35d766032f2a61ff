import sys

from vae_mdp.cli.main import main

sys.exit(main())
