name: md
_target_: forcebench.tasks.md.Dynamics
steps: 100
timestep: 0.5  # fs
temperature: 300.0  # K
skin: 0.5  # Å
