# @package _global_
trainer:
  max_steps: auto
  val_check_interval: auto       # optimiser steps between validations
  gradient_clip_val: 1.0         # 0 turns clipping off
  precision: auto                # bf16-mixed on GPUs that have it, else 32-true
  early_stopping_patience: null  # stop after this many validations with no new best
  freeze_encoder_steps: 0        # train the decoder alone for the first steps
  interctc_weight: auto          # the share of the loss that comes from the middle layer
  fast_cpu_layers: true          # false: a CPU trains through NeMo's own layers, as a GPU does
  accelerator: auto
  devices: auto                  # on each node: every visible GPU, or one CPU process
  num_nodes: 1
  threads: auto                  # for each process: its share of the cores
  log_every_n_steps: 10
  wandb_project: null            # also log to this Weights & Biases project

batch:
  seconds: auto         # audio in one optimiser step, over all devices
  buckets: 30
  device_seconds: auto  # padded audio in one micro-batch; gradients accumulate over the rest
  workers: auto         # loader processes for each device

augment:
  speeds: auto          # each row plays at one of these speeds, drawn anew in every epoch
  max_delay_seconds: 0.04  # so that no sound keeps its place on the grid of frames
  gain_db: [-10, 6]
  noise_manifest: null  # a manifest of noises to mix in
  noise_probability: 0.5
  noise_snr_db: [5, 30]
  telephone_probability: 0.0  # the share of rows that pass through 8 kHz, mu-law and a lossy codec

checkpoint:
  average_best: 5       # the final model is the mean of this many, where that wins on dev
  every_n_steps: 1000
  every_n_minutes: 10
  keep_last: 2
