"""A folder for PYTHONPATH, with nothing in it that could hide a module of the trainer."""
