"""Where every queued job starts: `python -m asrflow.slurm prepare|train FOLDER...`."""

import sys

from asrflow.slurm import in_job

match sys.argv[1:]:
    case ["prepare", *folders]:
        in_job.prepare(folders)
    case ["train", folder]:
        in_job.train(folder)
    case _:
        sys.exit(__doc__)
