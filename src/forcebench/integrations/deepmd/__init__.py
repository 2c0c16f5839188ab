"""deepmd-kit, on its PyTorch backend."""

from forcebench.integrations import CheckpointFormat, Package

PACKAGE = Package(
    name="deepmd-kit",
    tried="3.2.0",
    peer="deepmd",
    module="deepmd.pt.model.model.model",
    classes=("BaseModel",),
    commands=("dp",),
    adapter=f"{__name__}.call:DeePMDAdapter",
    overrides=f"{__name__}.dpa4:DPA4Overrides",
    trainer=f"{__name__}.trainer",
    hidden_model=("deepmd.pt.infer.deep_eval", f"{__name__}.calculator:Evaluator"),
    checkpoints=CheckpointFormat(
        reader=f"{__name__}.checkpoint",
        families={"deepmd": f"{__name__}.weights", "dpa3": f"{__name__}.dpa3_weights"},
        suffixes=(".pt", ".pth"),
        marks=(b"model_params", b"model_def_script"),
        unreadable={".pb": "is for TensorFlow: `dp convert-backend` makes a .pth of it"},
    ),
)
