"""TensorNet (Simeon and De Fabritiis 2023), as in TorchMD-Net."""

from .model import TensorNet

__all__ = ["TensorNet"]
