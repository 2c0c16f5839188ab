"""Which of TorchMD-Net's models we cover, from a file's hyperparameters or a model's modules."""

from typing import Any

from forcebench.integrations.common.options import require, require_throughout
from forcebench.integrations.common.plain import Settings

ACTIVATIONS = {"silu": "silu", "swish": "silu", "tanh": "tanh", "sigmoid": "sigmoid"}
_ARCHITECTURES = {"tensornet": "tensornet", "schnet": "graph-network"}
_FAMILIES = {"TensorNet": "tensornet", "TorchMD_GN": "schnet"}
_ATTRIBUTES = ("activation", "rbf_type", "num_rbf", "num_layers", "cutoff_lower", "cutoff_upper")
_FIXED = {"cutoff_lower": 0, "include_transpose": True, "beta": 1, "aggr": "add", "eps": 1e-5}
_OFF = dict.fromkeys(("inference_mode", "max_norm", "scale_grad_by_freq", "sparse"))


def check(family: str, settings: Settings) -> None:
    """Of upstream's hyperparameters, these are all that `create_model` turns into behaviour."""
    allowed = [_ARCHITECTURES[family]] if family else _ARCHITECTURES.values()
    require("model", settings.get("model"), *allowed)
    require("output_model", settings["output_model"], "Scalar")
    require("output_mlp_num_layers", settings.get("output_mlp_num_layers", 0), 0)
    require("activation", settings["activation"], *ACTIVATIONS)
    require("rbf_type", settings["rbf_type"], "expnorm", "gauss")
    require("cutoff_lower", settings["cutoff_lower"], 0)
    require("atom_filter", settings["atom_filter"], -1)
    require("reduce_op", settings["reduce_op"], "add", "sum")
    if settings["model"] == _ARCHITECTURES["schnet"]:
        require("aggr", settings["aggr"], "add")
    else:
        require("charge", bool(settings.get("charge")), False)
    priors = settings["prior_model"] or []
    for prior in priors if isinstance(priors, list) else [priors]:
        for name in prior if isinstance(prior, dict) else [prior]:
            require("prior_model", name, "Atomref", "LearnableAtomref")


def describe(model: Any) -> Settings:
    """The model keeps no hyperparameters, so they are read from its modules."""
    body, head, priors = model.representation_model, model.output_model, model.prior_model or []
    require("representation_model", type(body).__name__, *_FAMILIES)
    require("output_model", type(head).__name__, "Scalar")
    family = _FAMILIES[type(body).__name__]
    settings = {name: getattr(body, name) for name in _ATTRIBUTES} | {
        "family": family,
        "model": _ARCHITECTURES[family],
        "output_model": "Scalar",
        "output_mlp_num_layers": len(head.output_network.layers) // 2 - 1,
        "reduce_op": head.reduce_op,
        "atom_filter": -1,  # a filter would be the class of the body
        "prior_model": [type(prior).__name__ for prior in priors],
        "embedding_dimension": body.hidden_channels,
        "trainable_rbf": body.distance_expansion.trainable,
    }
    if family == "schnet":
        settings |= {"aggr": body.aggr, "max_z": body.max_z}
        settings["neighbor_embedding"] = body.neighbor_embedding is not None
    else:
        settings["max_z"] = body.tensor_embedding.emb.num_embeddings
        settings["equivariance_invariance_group"] = group = body.equivariance_invariance_group
        require_throughout(model, equivariance_invariance_group=group)
    check(family, settings)
    require_throughout(model, cutoff_upper=body.cutoff_upper, **_FIXED, **_OFF)
    require("extra_energy", getattr(body, "extra_energy", None) is not None, False)
    for module in model.modules():
        require("padding_idx", getattr(module, "padding_idx", None), None)
    # The tables of atomic energies that it adds, with their lengths.
    settings["references"] = {
        f"prior_model.{index}.atomref.weight": len(prior.atomref.weight)
        for index, prior in enumerate(priors)
        if prior.enable
    }
    return settings
