name: forces
_target_: forcebench.tasks.forces.Forces
