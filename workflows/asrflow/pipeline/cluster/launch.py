"""Starting the ranks of a training job."""

from asrflow.acoustic.job import TrainJob


def run_training(job: TrainJob) -> None:
    """Train to the end, leaving the model and `result.json` in the job's run folder."""
    from asrflow.acoustic.fit import fit

    fit(job)
