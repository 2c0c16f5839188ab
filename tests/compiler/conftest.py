from pair_network import without_inductor

__all__ = ["without_inductor"]
