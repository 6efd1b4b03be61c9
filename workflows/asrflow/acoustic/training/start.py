"""The model that a run starts from: fresh, or with its parent's weights."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest import mock

from nemo.collections.asr.parts.submodules.conformer_modules import ConformerLayer
from torch import nn

from asrflow.acoustic.heads import head_of
from asrflow.acoustic.model.info import normalises_features
from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.model.transfer import ParentWeights, transfer_encoder
from asrflow.acoustic.training.distributed.rank import Rank
from asrflow.acoustic.training.frozen import ParentFile
from asrflow.acoustic.training.job import TrainJob
from asrflow.acoustic.training.optimiser import CentredInput, in_nemo_terms
from asrflow.acoustic.training.step import seed_everything_from
from asrflow.base.console import note


def starting_model(job: TrainJob, rank: Rank, saved: dict[str, Any] | None) -> AcousticModel:
    """A run that resumes from `saved` takes from its parent only what that checkpoint lacks."""
    seed_everything_from(job.seed, device=rank.device)
    head, optim = head_of(job.network), in_nemo_terms(job.optim, job.network["encoder"]["d_model"])
    is_whole = saved and not saved["parent"]
    with unfilled_layers() if job.init_from and not is_whole else nullcontext():
        model = head.build(job.network | {"optim": optim}, job.tokenizer_folder)
    # Otherwise each forward pass waits for all ranks, whose numbers of micro-batches differ.
    model.encoder.sync_max_audio_length = False
    if rank.is_first and not saved:
        expects_normalised = True
        if job.init_from:
            parent = ParentWeights(job.init_from)
            transfer_encoder(parent, model, job.has_new_head)
            new = "Starting from the given model's encoder, with a new output layer."
            note(new if job.has_new_head else head.transfer(parent, model))
            expects_normalised = normalises_features(parent.info.network)
        if job.trainer.feature_mean is not None and expects_normalised:
            CentredInput(model.encoder, job.trainer.feature_mean).to_raw()
    elif rank.is_first and saved and not is_whole:
        # The job knows where the file is now, if the workspace has moved.
        file = ParentFile(*saved["parent"])._replace(path=str(job.init_from))
        transfer_encoder(file.weights(), model, job.has_new_head)
    model.nemo.to(rank.device).train()
    if not is_whole:
        rank.broadcast_from_first(list(model.nemo.state_dict().values()))
    return model


@contextmanager
def unfilled_layers() -> Iterator[None]:
    """For building an encoder whose matrices will be loaded: drawing them takes time and memory."""
    build = ConformerLayer.__init__

    def without_draws(*arguments: Any, **keywords: Any) -> None:
        with mock.patch.object(nn.init, "kaiming_uniform_", lambda weight, **_: weight):
            build(*arguments, **keywords)

    with mock.patch.object(ConformerLayer, "__init__", without_draws):
        yield
