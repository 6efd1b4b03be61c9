"""Where every queued job starts: `python -m asrflow.slurm PART FOLDER...`."""

import sys

from asrflow.slurm.in_job import main

sys.exit(main(*sys.argv[1:]))
