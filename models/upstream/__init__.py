"""The real packages behind forcebench's model interface. Each imports only in its own environment."""
