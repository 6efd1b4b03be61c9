# @package _global_
trainer:
  max_steps: auto
  max_epochs: null               # in place of max_steps; with both, the shorter counts
  val_check_interval: auto       # optimiser steps between validations
  gradient_clip_val: 1.0         # 0 turns clipping off
  precision: auto                # bf16-mixed on GPUs and CPUs that gain by it, else 32-true
  early_stopping_patience: null  # stop after this many validations with no new best
  freeze_encoder_steps: auto     # train the decoder alone for the first steps
  freeze_layers: auto            # leave the subsampling and this many layers as they are; auto: none
  lora_rank: auto                # train low-rank weights in place of the encoder's own; 0: none
  freeze_batch_norm: auto        # keep batch norm's statistics: true with init_from
  compare_with_start: auto       # the starting model, or a blend with it, may be the final one
  interctc_weight: auto          # the share of the loss that comes from the middle layer
  feature_mean: null             # the usual value of features that are not normalised
  fast_cpu_layers: true          # false: a CPU trains through NeMo's own layers, as a GPU does
  compile: auto                  # torch.compile for the encoder's layers; auto leaves it off
  recompute_activations: auto    # saves memory: where a single row would not fit without it
  accelerator: auto
  devices: auto                  # on each node: the GPUs that the batch can feed, or one CPU process
  num_nodes: 1
  hang_minutes: 5                # how long the other ranks wait for one
  threads: auto                  # for each process: its share of the cores
  log_every_n_steps: 10
  wandb_project: null            # also log to this Weights & Biases project
  mlflow_experiment: null        # also log to this MLflow experiment

batch:
  seconds: auto         # audio in one optimiser step, over all devices
  scale: 1              # multiplies what `auto` gives `seconds`
  buckets: 30
  device_seconds: auto  # padded audio in one micro-batch; gradients accumulate over the rest
  workers: auto         # loader processes for each device

augment:
  speeds: auto          # each row plays at one of these speeds, drawn anew in every epoch
  max_delay_seconds: 0.04  # so that no sound keeps its place on the grid of frames
  gain_db: [-10, 6]
  distortion: auto      # the strength of random changes to the features' pace, pitch and level
  unmasked_steps: auto  # the first steps have no SpecAugment and no distortion
  noise_manifest: null  # a manifest of noises to mix in
  noise_probability: 0.5
  noise_snr_db: [5, 30]
  telephone_probability: 0.0  # the share of rows that pass through 8 kHz, mu-law and a lossy codec

checkpoint:
  average_best: 5       # the final model is the mean of this many, where that wins on dev
  every_n_steps: null
  every_n_minutes: 10
  keep_last: 2
