"""Each package's own trainer, with and without `forcebench launch`: `make bench-launch`."""
