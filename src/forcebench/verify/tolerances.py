"""Every limit, with its reason."""

from math import isfinite, sqrt

import torch

# Rounding leaves about 1e-15, and no fault that changes a derivative is as small as this.
FLOAT64 = 1e-9

# Another order of summation errs about as much as eager float32 does, give or take a few times.
FLOAT32_TIMES_EAGER = 10.0
# Eager's error is one draw and can be luckily small. Second derivatives lose more digits.
FLOAT32_FLOOR = 5e-5
FLOAT32_FLOOR_SECOND_ORDER = 1e-4
# However badly eager does, an error of 0.5 % does not pass.
FLOAT32_CAP = 2e-3

# Training amplifies rounding. A trained model may differ from the plain run's by this many times
# what one rounding of the weights does to that run itself, and never by more than the cap.
TIMES_OWN_DRIFT = 10.0
TRAINED_CAP = {torch.float32: FLOAT32_CAP, torch.float64: 1e-6}

# The most that a table's slope may err, in 1/Å and relative to the function's size. The error peaks
# at a piece's ends, so forces keep float32's own error, and a Hessian stays well within its limit.
# Float64's is about the same share of its limit.
TABLE_SLOPE = {torch.float32: 3e-6, torch.float64: 3e-11}

# Central differences in float64 reach 1e-7 or better, unless a large offset is in the energy.
FINITE_DIFFERENCES = 1e-5
# Tried in turn. Long steps straddle the kink of a cosine cutoff; short ones drown in rounding.
FINITE_DIFFERENCE_STEPS = (1e-5, 1e-6, 1e-4, 1e-7, 1e-3)
# Tried last, to the fourth order, for a total whose rounding drowns them all.
FINITE_DIFFERENCE_LONG_STEP = 5e-3
# Rounding hides a slope below this share of the value even at the longest step, so it is the least
# scale. Without it, a slope that is truly zero would be called wrong.
FINITE_DIFFERENCE_RESOLUTION = 1e-7

# A model that cannot be had in float64 is differenced in float32, to the fourth order. The steps
# are tried in turn, each with its double.
FLOAT32_DIFFERENCES = FLOAT32_CAP
FLOAT32_DIFFERENCE_STEPS = tuple(2.0**-n for n in (8, 9, 7, 10, 6, 11, 5, 12, 4))
# Such differences resolve less, so this takes the place of TYPICAL_SHARE for them.
FLOAT32_TYPICAL_SHARE = 0.05
# An error is a fault only if it passes the limit by this many times its own uncertainty.
BEYOND_DOUBT = 3.0

# Over steps this short, the third difference of a smooth function is nothing but its rounding.
ROUGHNESS_STEP = 1e-5
# Float64 leaves about 1e-15 there, and a single cast to float32 about 1e-7.
ROUGHNESS_OF_FLOAT64 = 1e-10

# Some tensors' gradients are truly zero, and get rounding noise from the rest. Each is measured
# against at least this share of the whole gradient's largest entry.
GRADIENT_SCALE_FLOOR = {torch.float32: 1e-3, torch.float64: 1e-5}
# A tensor with more than this share is no rounding noise, so all zeros in its place is a failure.
GRADIENT_IS_PRESENT = 1e-11
# Atomic energies can cancel in the total, so it is measured against at least the work that the
# largest force does over this distance, in Å.
ENERGY_SCALE_LENGTH = 1.0

# A quantity may be truly zero, as on a lone atom. Where its size on an ordinary structure is known,
# it is measured against at least this share of that.
TYPICAL_SHARE = 1e-3

# Relative to the largest force. A truncated Ewald sum jumps by about 1e-5, and that is no fault.
CUTOFF_JUMP = {"energy": 1e-4, "forces": 1e-3}
# In eV/Å. A steep core pushes a probe's atoms far harder, which must not excuse a jump.
LARGE_FORCE = 10.0
# How far to either side a jump is looked for, in Å: well above the rounding of a position.
JUMP_OFFSET = {torch.float32: 2.0**-15, torch.float64: 1e-7}
# A search for jumps ends at a stretch this short, in Å, over which no force does 1e-4 of its work.
JUMP_WIDTH = 2e-5

# One crystal in two cells. A sum over images that is cut short may differ as much as it may jump.
SAME_CRYSTAL = CUTOFF_JUMP["forces"]

# What a sum over atoms may lose, in eV per atom: a tenth of a good model's error against its data.
SUMMATION = 1e-4
# No total can be better than its last digits, so this many times its precision is never a fault.
LAST_DIGITS = 4

# Where the reference has the subject's own precision, it holds this many last digits of rounding.
ROUNDING = 100

# A structure with less than this share of its forces when rattled is symmetric or relaxed.
# Its forces are mostly rounding, so the rattled one takes its place.
AT_REST = 0.1
# A reference derivative below this, in eV and Å, can fail nothing.
NEGLIGIBLE = 1e-12


def slope_limit(precision: torch.dtype) -> float:
    return FINITE_DIFFERENCES if precision == torch.float64 else FLOAT32_DIFFERENCES


def tolerance(quantity: str, dtype: torch.dtype, eager_error: float = 0, copies: int = 1) -> float:
    """`eager_error` was measured on a structure `copies` times smaller than the subject's."""
    if dtype == torch.float64:
        return FLOAT64
    first_order = quantity in ("energy", "forces", "stress")
    limit = FLOAT32_FLOOR if first_order else FLOAT32_FLOOR_SECOND_ORDER
    if isfinite(eager_error):
        limit = max(limit, FLOAT32_TIMES_EAGER * eager_error)
    if quantity not in ("forces", "hvp"):
        limit *= sqrt(copies)  # a sum over the whole structure gathers rounding as it grows
    return min(limit, FLOAT32_CAP if dtype.itemsize >= 4 else ROUNDING * torch.finfo(dtype).eps)
