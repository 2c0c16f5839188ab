"""The architecture of a deepmd-kit model: from its input file, and from its modules."""

from typing import Any

from forcebench.integrations.common.options import require, require_throughout
from forcebench.integrations.common.plain import Settings
from forcebench.integrations.deepmd import dpa3_weights, weights

# Each can be switched on in a finished model, as by `reinit_atom_exclude` or `enable_compression`.
_OFF = (
    *("atom_excl", "pair_excl", "exclude_types", "env_protection", "compress"),
    *("remove_vaccum_contribution", "numb_aparam", "use_aparam_as_mask"),
)
_REACH = ("e_rcut", "e_rcut_smth", "e_sel", "a_rcut", "a_rcut_smth", "a_sel")


def family_of(given: Settings) -> str:
    """`given` is the "model" section of upstream's input file."""
    return "dpa3" if given.get("descriptor", {}).get("type") == "dpa3" else "deepmd"


def check(given: Settings) -> None:
    (dpa3_weights if family_of(given) == "dpa3" else weights).check(given)


def describe(model: Any, given: Settings) -> Settings:
    check(given)
    require("hessian_mode", "hessian" in model.translated_output_def(), False)
    require_throughout(model, no_exclusion=True, **dict.fromkeys(_OFF))
    descriptor = model.get_descriptor()
    if (family := family_of(given)) == "dpa3":
        resolved = dpa3_weights.resolved(given, model)
        flow, block = resolved["descriptor"]["repflow"], descriptor.repflows
        for name in _REACH:
            require(f"repflows.{name}", getattr(block, name), flow[name])
        cutoff, sel = flow["e_rcut"], [flow["e_sel"]]
    else:
        resolved, block = weights.resolved(given, model), descriptor.sea
        cutoff, sel = block.rcut, block.sel
    require("rcut", model.get_rcut(), cutoff)
    require("sel", list(model.get_sel()), list(sel))
    for part in (block, model.get_fitting_net()):
        _require_one_activation(part)
    return {"family": family, "model": resolved}


def _require_one_activation(part: Any) -> None:
    """`silu` and `silut` agree on small values, so a check may not tell them apart."""
    for module in part.modules():
        if type(module).__name__ == "ActivationFn":
            own = part.activation_function.lower()
            require("activation_function", module.activation.lower(), own, "linear", "none")
