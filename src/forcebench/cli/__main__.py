"""`python -m forcebench.cli`, where the command is not installed."""

from forcebench.cli import main

raise SystemExit(main())
