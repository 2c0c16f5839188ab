# Symmetrix-XL, with the settings that were fastest on a CPU.
name: symmetrix
_target_: forcebench.integrations.symmetrix.Symmetrix
profile: speed
pipeline: whole-module
spline_points: 256

expect:
  - {status: unsupported, optional: true, reason: serves only task=simulation}
