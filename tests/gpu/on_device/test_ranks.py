"""Two ranks, each on a GPU. They are forked from this process, which has NeMo loaded."""

import pytest

from asrflow.acoustic.training import fit
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.base.files import read_json
from asrflow.base.signals import Interrupted
from tests.gpu.on_device.steps import WITH_NO_CHANCE, history, operators_by_step, waits_among
from tests.gpu.simulated_cuda.gpu import GPUS
from tests.support.training import on_two_ranks, result_of, signal_during


def test_two_gpus_stop_together_resume_from_one_view_of_the_disk_and_match_one_gpu(job_with):
    job, alone = (job_with(*WITH_NO_CHANCE, "trainer.val_check_interval=3") for _ in range(2))

    def until_the_second_is_signalled(rank):
        GPUS[1 - rank].limit = 0
        with (
            signal_during(4) if rank else operators_by_step() as operators,
            pytest.raises(Interrupted, match="after step 4"),
        ):
            fit(job)
        if operators:
            # Gloo gives DDP's sums back on the host, where NCCL would leave them on the GPU.
            waits = waits_among(operators[2])
            assert len([place for place in waits if "run_backward" not in place]) == 1

    def with_no_files_in_sight_of_the_second(rank):
        if rank:
            RunFolder.checkpoints = lambda _: []
            RunFolder.best_weights = lambda folder, _: folder.path / "unseen"
        fit(job)

    on_two_ranks(until_the_second_is_signalled)
    on_two_ranks(with_no_files_in_sight_of_the_second)
    result = read_json(RunFolder(job.run_folder).result_file)
    assert result.items() >= {"accelerator": "cuda", "devices": 2, "resumed_from_step": 4}.items()
    assert result["val_rows"] == result_of(alone)["val_rows"]
    assert len(history(job, "loss")) == 6
    assert history(job, "loss") == pytest.approx(history(alone, "loss"), rel=1e-3)
