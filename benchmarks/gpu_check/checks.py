"""The paths, in the order in which they run."""

from benchmarks.gpu_check.runner import Check

_TRAINING, _DECODING, _SPEED = (
    f"{__package__}.{module}:" for module in ("training", "decoding", "speed")
)

CHECKS = (
    # It comes first, since training chooses the allocator's settings before CUDA starts.
    Check("demo", "the demo with the defaults, in bf16 if the GPU has it", _TRAINING + "demo", 120),
    Check("doctor", "each GPU computes, and NCCL sums over them", _TRAINING + "doctor", 110),
    Check("fp32", "the losses of a GPU are those of a CPU", _TRAINING + "fp32"),
    Check("fp16", "training with loss scaling and AdamW", _TRAINING + "fp16"),
    Check("resume", "a checkpoint on SIGTERM, and the same losses after it", _TRAINING + "resume"),
    Check("memory", "a step that runs out of memory is split", _TRAINING + "memory"),
    Check("recompute", "recomputed activations give the same losses", _TRAINING + "recompute"),
    Check("ranks", "all GPUs together have the losses of one", _TRAINING + "ranks", 120),
    Check("signal", "all ranks save on SIGTERM, and resume", _TRAINING + "signal_to_ranks", 180),
    Check("fine-tuning", "training from a .nemo file", _TRAINING + "fine_tuning"),
    Check("low-rank", "low-rank weights beside frozen ones in bf16", _TRAINING + "low_rank"),
    Check("transducer", "a TDT is trained, decoded and searched", _TRAINING + "transducer", 90),
    Check("streaming", "a cache-aware model is trained and streamed", _TRAINING + "streaming"),
    Check("evaluate", "greedy decoding on every GPU", _DECODING + "evaluate"),
    Check("bf16", "inference with matrix products in bf16", _DECODING + "bf16"),
    Check("beam", "beam search with an LM and boosting", _DECODING + "beam"),
    Check("transcribe", "a long recording on each of two GPUs", _DECODING + "transcribe"),
    Check("label", "the data engine, with a process on each of two GPUs", _DECODING + "label", 90),
    Check("align", "CTC alignment of long recordings", _DECODING + "align"),
    Check("export", "ONNX, with the card's scores from a GPU", _DECODING + "export", 90),
    Check("speed-stock", "stock NeMo", _SPEED + "stock", 90),
    Check("speed-lhotse", "NeMo with Lhotse buckets", _SPEED + "lhotse", 90),
    Check("speed-eager", "asrflow without torch.compile", _SPEED + "eager", 90),
    Check("speed-ranks", "asrflow on all GPUs", _SPEED + "ranks", 180),
    Check("speed-compiled", "asrflow with torch.compile", _SPEED + "compiled", 300),
)
