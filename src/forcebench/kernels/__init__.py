"""Native kernels, generated from per-item formulas and differentiable to any order."""
