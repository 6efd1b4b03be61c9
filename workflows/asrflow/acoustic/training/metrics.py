"""What a training measured. A field has a default where a stored model may lack it."""

from asrflow.base.metrics import StageMetrics


class TrainMetrics(StageMetrics, omit_defaults=False):
    steps: int
    val_wer: float
    val_cer: float | None = None
    val_rows: int = 0
    val_words: int = 0
    val_blank_rows: int | None = None
    train_cer: float | None = None
    start_val_wer: float | None = None
    start_val_cer: float | None = None
    final_model: str = ""
    parameters: int = 0

    steps_before: int = 0
    epochs: float | None = None
    stopped_early: bool = False
    skipped_steps: int = 0
    resumed_from_step: int = 0

    audio_seconds: float = 0
    audio_seconds_per_second: float = 0
    padding: float = 0
    data_wait: float = 0
    training_seconds: float = 0
    cpu_seconds: float | None = None

    accelerator: str = "cpu"
    devices: int = 1
    threads: int = 1
    precision: str = "32-true"
    compiled: bool = False
    compiled_graphs: int = 0
    recomputed_activations: bool = False
