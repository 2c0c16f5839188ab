"""`python -m benchmarks.publish RESULTS SITE`: asv's site, from any folder of its results."""

import shutil
import sys

from asv.commands.publish import Publish
from asv.config import Config
from asv.repo import NoSuchNameError
from asv.util import ProcessError, UserError


def publish(results: str, site: str) -> None:
    conf = Config.load("asv.conf.json")
    conf.results_dir, conf.html_dir = results, site
    try:
        Publish.run(conf, pull=False)
    except (UserError, ProcessError, NoSuchNameError, KeyError) as error:
        # As in a shallow clone or an archive. Our own page does not need the commits.
        shutil.rmtree(site, ignore_errors=True)
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        print(f"asv's site is left out; it needs the whole git history ({cause})", file=sys.stderr)


if __name__ == "__main__":
    publish(*sys.argv[1:])
