# PME on OpenMM's CPU platform.
name: openmm
_target_: forcebench.integrations.openmm.OpenMMPme
cutoff: 7.0  # Å
tolerance: 1.0e-4

expect:
  - {status: unsupported, optional: true, reason: serves only task=simulation}
