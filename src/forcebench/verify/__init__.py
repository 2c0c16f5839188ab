"""The one judge of whether numbers agree. Its callers choose only the probes."""
