# Our pair style under mpirun. Each rank gets the cell's threads.
name: lammps
_target_: forcebench.integrations.lammps.benchmark.Lammps
ranks: 1
skin: 0.5  # Å

expect:
  - {status: unsupported, optional: true, reason: serves only task=simulation}
