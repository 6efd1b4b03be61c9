"""Greedy CTC decoding."""

import torch

from asrflow.acoustic.model.model import AcousticModel


def text_of_path(model: AcousticModel, path: torch.Tensor) -> str:
    labels = torch.unique_consecutive(path)
    return model.text(labels[labels != model.blank].tolist())
