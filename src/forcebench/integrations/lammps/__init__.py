"""LAMMPS, through ML-IAP's unified interface. `docs/simulation.md` is the guide."""
