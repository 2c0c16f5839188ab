"""Hydra groups: model, strategy, task, system, target and suite."""
