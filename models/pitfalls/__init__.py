"""Our models with one known trap each, for the `pitfalls` suite. Not for real work."""
