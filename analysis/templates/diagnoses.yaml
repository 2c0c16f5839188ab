# A failed cell gets the first entry all of whose `when` patterns are found in the text
# "STATUS: REASON COMMAND". `evidence` names tables of analysis/pitfalls.py.
no-longer-fails:
  when: ["^ok:"]
  title: Passes, though declared to fail
  cause: The config expects a failure that did not happen with these versions.
  cure: If the fault is mended upstream, take it out of the config's `expect` list.

double-backward:
  when: [double backward|donated buffers]
  title: torch.compile has no second derivative
  cause: >-
    `torch.compile` builds a forward and a backward graph, and the backward graph cannot be
    differentiated. Forces work, but a loss on them does not.
  cure: Use `forcebench.prepare(model, "compile")`, which traces both derivatives before it compiles.
  evidence: [double_backward]
in-place:
  when: [leaf Variable.*in-place operation, strategy=compile_naive]
  title: A force loss through a graph with breaks
  cause: >-
    Where the model breaks its graph, PyTorch's compiled backward stops at an in-place operation,
    before it would refuse the second derivative.
  cure: Use `forcebench.prepare(model, "compile")`, or train in eager.
recompile-limit:
  when: [RecompileLimit|recompile_limit]
  title: A new graph for every size
  cause: With static shapes each new number of atoms or edges is compiled again, and Dynamo stops at eight.
  cure: Use `forcebench.prepare(model, "compile")`, whose sizes are symbolic.
  evidence: [recompile_limit]
custom-op:
  when: ["^wrong: forces: zero or missing", strategy=(compile_naive|makers_compile)]
  title: Compiled forces that are zero
  cause: >-
    No gradient reached the positions. A compiler cannot see inside a custom op, so one without a
    registered backward cuts them off. So does a graph break before an `autograd.grad` that is compiled.
  cure: Compile with `fullgraph=True`, give the op a backward with `torch.library.register_autograd`, and never turn a missing gradient into zeros.
  evidence: [custom_op]
scatter-order:
  when: ["^wrong: (energy|forces)", model=upstream_dpa3, strategy=(makers_compile|compile_naive), "^(?!.*repaired=true)"]
  title: Inductor reads a sum before it is complete
  cause: Inductor's CPU backend fuses two loops, and runs them ahead of the `scatter_add` that one of them needs.
  cure: Use `strategy=compile`, which mends the order of the loops, or add `strategy.repaired=true`.
  evidence: [scatter_order]
compiled-crash:
  when: ["killed by signal (6|11)", model=upstream_dpa3, strategy=compile_naive]
  title: Inductor's backward pass corrupts the heap
  cause: Under torch 2.11 the process dies inside the compiled backward pass of deepmd-kit's DPA-3. Why is not known.
  cure: Use `strategy=compile`, or `forcebench.accelerate(model)`.
invalid-cpp:
  when: [CppCompileError, model=upstream_dpa4, strategy=compile_naive]
  title: Inductor writes C++ that does not compile
  cause: >-
    Under torch 2.11 the backward pass of deepmd-kit's DPA-4 calls a vector's `blendv` on a scalar.
    It stops there, before it would refuse the second derivative.
  cure: Use `forcebench.accelerate(model)`, or the package's own `use_compile`.
compressed-padding:
  when: ["^wrong: forces", strategy=makers_compress]
  title: A compressed model takes a far neighbour for padding
  cause: >-
    In float32 the weight of a neighbour just inside the cutoff rounds to zero. The kernel of
    `dp compress` then counts its derivative once for every empty slot after it.
  cure: Compress a float64 model, or use `forcebench.accelerate(model, "tabulated")`.

cached-graph:
  when: [backward through the graph a second time]
  title: A cache that holds a graph
  cause: >-
    A tensor that is kept between calls, such as PME's k-space kernel, still belongs to the first
    call's graph, which the first backward pass freed.
  cure: Compute it afresh whenever its input needs a gradient, as `PME(cache=True)` does.
  evidence: [pme_caches]
cached-stress:
  when: ["^wrong: stress", model\.(detach|retain_graph)=true]
  title: A cached kernel gives a wrong stress
  cause: >-
    Detached, or kept with `retain_graph=True`, the k-space kernel no longer leads back to this
    call's cell. The forces stay right, so nothing warns of it.
  cure: Pass over the cache when the cell needs a gradient, as `PME(cache=True)` does.
  evidence: [torch_pme_caches]

baked-shapes:
  when: [bake_shapes=true]
  title: Sizes baked into a trace
  cause: A trace on real tensors records their sizes, and so fits no other structure.
  cure: Trace with symbolic sizes, as `forcebench.prepare(model, "compile")` does.
baked-weights:
  when: [bake_weights=true]
  title: Weights baked into a trace
  cause: Weights that are not inputs of a trace become constants, and ignore the optimiser.
  cure: Make them inputs of the graph, as `forcebench.prepare(model, "compile")` does.
traced-detach:
  when: ["^wrong: \\w+_gradients", strategy=traced]
  title: Differentiating a trace loses terms
  cause: >-
    A trace of the forces has a `detach` wherever autograd saved an output, so terms drop out of the
    parameter gradients. Stripping them all also removes those that the model's author meant.
  cure: Trace both derivatives at once, as `forcebench.prepare(model, "compile")` does.
  evidence: [traces]
once-differentiable:
  when: [once_differentiable]
  title: A backward that cannot be differentiated
  cause: >-
    `once_differentiable` hides a backward from the force loss. It raises if something trainable
    follows it, and is silent as a model's last step.
  cure: Write the backward in differentiable ops, and remove the decorator.
  evidence: [cut_off]
forward-mode:
  when: ["^wrong:", strategy=forward_mode]
  title: Forward mode drops a derivative
  cause: >-
    Forward mode takes the derivative of a custom op that has only a backward as zero, and reverse
    mode over it is wrong through `layer_norm`.
  cure: Take forces in reverse mode, with `eager` or `functional`.
padding:
  when: ["^wrong:", forces by nan]
  title: NaN forces from a length of zero
  cause: >-
    The square root has no derivative at zero, as on a padded edge from an atom to itself. A mask
    after it hides that from the energy, but not from the forces.
  cure: Mask the vector before the square root.
  evidence: [padding]
accelerator:
  when: [strategy=like_poptorch]
  title: A sum that the accelerator lacks
  cause: >-
    The derivative of a gather is a sum into rows. PopTorch has no `index_add`, and ignores the
    `accumulate` of `index_put`.
  cure: Sum with `scatter_add`, as `forcebench export` does. `forcebench audit` lists such ops.
  evidence: [accelerator]
data-dependent:
  when: ["(?i)data-?dependent"]
  title: Code that depends on a tensor's values
  cause: The model branches on a tensor, or reads a size out of one, which no single graph can hold.
  cure: Run it in `eager`, or work that value out before the traced call.
e3nn-irrep:
  when: [NotImplementedError in __len__]
  title: Dynamo cannot guard e3nn's Irrep
  cause: Dynamo's guards call `len()` on e3nn 0.4.4's `Irrep`, which raises.
  cure: Use `forcebench.accelerate(model)`, or the package's own recipe, `makers_compile`.
tensor-attribute:
  when: ["^unsupported:.*an attribute of a tensor"]
  title: A Python attribute on a tensor
  cause: The model's code reads an attribute that was set on one of its tensors. A trace would not see it, so `compile` refuses.
  cure: Keep the value on the module, or use the package's own recipe, `makers_compile`.
no-recipe:
  when: ["^unsupported:.*no compile recipe"]
  title: A model without a compile recipe
  cause: "`makers_compile` is a package's own way to compile its model, and this one has none."
  cure: Choose another strategy.

# What the status alone says.
instruction-set:
  when: ["^unavailable:.*instruction set"]
  title: An instruction set that this processor lacks
  cause: The cell asks for vector instructions that the machine does not have.
  cure: Run it on a processor that has them, or leave `target.instruction_set` unset.
unavailable:
  when: ["^unavailable:"]
  title: Something that this machine lacks
  cause: The cell needs a device or a package that was not found. It says nothing about the strategy.
  cure: Install what the message names, or run the cell on a machine that has it.
unsupported:
  when: ["^unsupported:"]
  title: A combination that cannot work
  cause: This strategy or target cannot serve this model or task on any machine.
  cure: Choose another strategy or target. The message says what is missing.
out-of-memory:
  when: ["^out_of_memory:"]
  title: Out of memory
  cause: The step, or its float64 reference, needs more memory than the process may use.
  cure: Use fewer atoms or structures in a batch, or a larger machine and `memory_limit`.
timeout:
  when: ["^timeout:"]
  title: Out of time
  cause: Set-up, checks and timing together took longer than `time_limit`.
  cure: Raise `time_limit`, or run it again, since what was compiled stays in the cache.
unexplained-wrong:
  when: ["^wrong:"]
  title: A wrong result of no known pitfall
  cause: The quantity in the message differs from the float64 reference by more than its tolerance.
  cure: Do not train with it. Compare with `eager`; `forcebench check` probes a model of your own.
unexplained-error:
  when: []
  title: An error of no known pitfall
  cause: The process raised or crashed, with the message shown.
  cure: Read the `.log` file beside its record, and try the cell with `strategy=eager`.
