"""The real packages as forcebench models. Each imports only in its own environment."""
