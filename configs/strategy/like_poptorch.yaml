name: like_poptorch
sums: index_add  # or index_put, scatter_add
