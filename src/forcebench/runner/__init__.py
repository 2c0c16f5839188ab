"""From a command line to records: plans the cells and runs a worker for each. No torch here."""
