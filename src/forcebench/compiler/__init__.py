"""Compiles energy, forces and their backward pass with Inductor, from one joint trace."""
