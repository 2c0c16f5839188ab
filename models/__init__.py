"""The model families. Each computes energies and nothing else."""
