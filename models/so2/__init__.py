"""The kernels of SO(2) convolutions, which eSEN, UMA and DPA-4 share."""
