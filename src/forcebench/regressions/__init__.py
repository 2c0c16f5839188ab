"""A repository's commits under asv: ours, and any that `forcebench init` has set up."""
