"""One cell in one process: `python -m forcebench.worker JOB.json`. Needs only torch and NumPy."""
