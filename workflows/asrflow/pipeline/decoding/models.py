"""A run's model as a `Recogniser`, on the devices and under the settings that its config gives."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from asrflow.acoustic.decoding.recogniser import Options, Recogniser
from asrflow.acoustic.diagnostics import count_gpus
from asrflow.acoustic.families import Family, family_of, open_recogniser
from asrflow.acoustic.settings import Window
from asrflow.acoustic.training.distributed.placement import asked_devices
from asrflow.base.errors import UserError
from asrflow.base.parallel import usable_cores
from asrflow.config.schema import Config
from asrflow.export.heads import CTC
from asrflow.pipeline.refs import TrainedModel

_kept: ContextVar[dict[object, Recogniser] | None] = ContextVar("kept", default=None)


@contextmanager
def keeping_the_model() -> Iterator[None]:
    """Within, the model that was last opened is opened again at no cost, and knows its output."""
    earlier = _kept.set({})
    try:
        yield
    finally:
        _kept.reset(earlier)


def model_family(model: TrainedModel, config: Config) -> Family:
    return family_of(model.path, config.decoding.head)


def require_frames(model: TrainedModel, config: Config, subject: str) -> None:
    if model_family(model, config).head != "ctc":
        is_hybrid = family_of(model.path).head == "ctc"
        remedy = (
            "Set decoding.head=ctc" if is_hybrid else "Name one, such as nvidia/parakeet-ctc-0.6b"
        )
        raise UserError(
            f"{subject} needs a CTC model's frames, and {model.ref} "
            f"{'is run as a transducer' if is_hybrid else 'has none'}. {remedy}."
        )


def open_model(model: TrainedModel, config: Config, tasks: int = 1) -> Recogniser:
    """On each GPU that there is a task for, or else once on the CPU, whose cores torch uses."""
    settings, devices = config.decoding, [*dict.fromkeys(devices_of(config))][: max(1, tasks)]
    workers = usable_cores() if settings.workers == "auto" else settings.workers
    searches_on_gpu = devices[0].startswith("cuda") and settings.strategy != "riva"
    options = Options(
        settings.batch_seconds,
        settings.chunking,
        config.text.language,
        1 if searches_on_gpu else workers,
        settings.streaming,
        Window(*CTC.windows["streaming"]),
        settings.lookahead_ms,
        settings.head,
    )
    if (kept := _kept.get()) is None:
        return open_recogniser(model.path, devices, options)
    if (key := (model.digest, *devices, repr(options))) not in kept:
        kept.clear()
        kept[key] = open_recogniser(model.path, devices, replace(options, keeps_output=True))
    kept[key].set_mode(options.streaming, options.lookahead_ms)
    return kept[key]


def devices_of(config: Config) -> list[str]:
    """`trainer.devices` is a limit, since it may be that of the machine which trained the model."""
    device, asked = config.decoding.device, asked_devices(config.trainer)
    if device == "auto" and config.trainer.accelerator == "cpu":
        device = "cpu"
    if ":" in device:
        return [device]
    if device != "cpu" and (gpus := count_gpus()):
        return [f"cuda:{index}" for index in range(min(asked or gpus, gpus))]
    return [device] * min(asked or 1, usable_cores())
