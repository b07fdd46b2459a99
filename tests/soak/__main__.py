"""A seeded fault run. It needs DCMTK, Orthanc, PostgreSQL and `unshare`."""

import argparse
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

from tests.programs import postgresql
from tests.soak.run import Soak

parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
parser.add_argument("--slides", type=int, default=200)
parser.add_argument("--rounds", type=int, default=6, help="of every fault, in a random order")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--postgresql", action="store_true", help="two workers; one dies for good")
parser.add_argument("--inside", nargs=2, help=argparse.SUPPRESS)
options = parser.parse_args()

if options.inside:
    folder, database = options.inside
    Soak(Path(folder), database, options.seed).run(options.slides, options.rounds)
else:
    with (
        tempfile.TemporaryDirectory() as folder,
        postgresql() if options.postgresql else nullcontext("") as database,
    ):
        # In a mount namespace of its own, it can have a small disk to fill.
        again = [sys.executable, "-m", "tests.soak", *sys.argv[1:], "--inside", folder, database]
        sys.exit(subprocess.run(["unshare", "--map-root-user", "--mount", *again]).returncode)
