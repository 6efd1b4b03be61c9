"""Where every queued job starts: `python -m asrflow.slurm prepare|train|evaluate FOLDER...`."""

import sys

from asrflow.slurm import in_job, script

match sys.argv[1:]:
    case ["prepare", *folders]:
        in_job.prepare(folders)
    case ["train", folder]:
        in_job.train(folder)
    case ["train", script.MODEL_ONLY, folder]:
        in_job.train(folder, model_only=True)
    case ["evaluate", folder]:
        in_job.evaluate(folder)
    case _:
        sys.exit(__doc__)
