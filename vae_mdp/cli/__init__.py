"""The `vae-mdp` command. Flags are defined here and nowhere else."""
