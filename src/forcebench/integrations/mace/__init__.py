"""mace-torch."""

from forcebench.integrations import CheckpointFormat, Package

PACKAGE = Package(
    name="mace-torch",
    tried="0.3.17",
    peer="mace",
    module="mace.modules.models",
    classes=("MACE", "AtomicDipolesMACE", "AtomicDielectricMACE", "EnergyDipolesMACE"),
    commands=("mace_run_train", "mace_eval_configs"),
    adapter=f"{__name__}.call:MaceAdapter",
    trainer=f"{__name__}.trainer",
    checkpoints=CheckpointFormat(
        reader=f"{__name__}.checkpoint",
        families={"mace": f"{__name__}.weights"},
        suffixes=(".model",),
        marks=(b"mace.modules",),
    ),
)
