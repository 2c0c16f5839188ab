# Symmetrix-XL's defaults, but for the profile that it offers for speed.
name: symmetrix
_target_: forcebench.integrations.symmetrix.Symmetrix
profile: speed
pipeline: whole-module
spline_points: 256

expect:
  - {status: unsupported, optional: true, reason: serves only task=simulation}
