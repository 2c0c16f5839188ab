"""With this folder and the checkout on PYTHONPATH, `launch` replays imitated CUDA graphs."""

import atexit
import builtins
import os
import sys

if os.environ.get("FORCEBENCH_LAUNCH"):
    from devtools.imitated_graphs import Graph, imitate

    imitate(builtins)  # whose setattr is never undone
    atexit.register(lambda: print(f"imitated replays: {Graph.replays}", file=sys.stderr))
