name: simulation
_target_: forcebench.tasks.simulation.Simulation
stress: true
timestep: 1.0  # fs, for ns/day
# For a model that approximates a sum: its settings for the reference, and the relative RMS error
# of the forces that passes. With 0, the limits are those of the dtype.
converged: {}
force_error: 0.0
