name: accelerate_call
_target_: accelerate_call.AccelerateCall
