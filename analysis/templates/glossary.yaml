# A term is explained beneath each part of a page that uses it.
eager: the same model under plain PyTorch autograd, with no compiler and none of our kernels.
functional: derivatives by `torch.func`.
compile: both derivatives traced as one graph, then compiled by Inductor.
custom_op: autograd over forcebench's native kernels.
custom_op_compile: those kernels inside a compiled graph of both derivatives.
tabulated: an approximation, held to the same float32 limits; those kernels read each network of one distance from a table that is fitted inside the step.
tabulated_compile: an approximation, held to the same float32 limits; our kernels read each network of one distance from a table, inside a compiled graph.
auto: for each call, the fastest of our strategies that meets the dtype's limits; it may read tables.
compile_naive: plain `torch.compile(model)`.
makers_compile: the package's own way of compiling its model.
makers_compress: deepmd-kit's model after `dp compress`, which tabulates its embedding for inference.
cached_filter: torch-pme with its k-space filter kept where that is safe.
traced: autograd over a `make_fx` trace of the forces.
forward_mode: forces by `torch.func.jacfwd`.
like_poptorch: the force graph under the rules of the IPU's compiler, imitated on a CPU.
accelerated: the package's own model, after `forcebench.accelerate`.
hvp: a Hessian-vector product is the second derivative of the energy along one direction of the positions.
yardstick: fixed work that is timed after each step. Dividing by it takes out most of a shared machine's noise.
warm heap: the allocator keeps freed memory, so a step does not pay the system for fresh pages.
stock heap: the allocator at its defaults, which give large blocks back to the system after each use.
gate: the comparison of energy, forces and gradients with a float64 reference, before any timing.
declared: written in the config as an expected failure.
noisy: other work ran on the machine during the timing.
matmul share: the part of a step that its matrix products would take at the machine's best rate.
