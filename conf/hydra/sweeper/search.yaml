# `asrflow train -m hydra/sweeper=search`: Optuna looks for the lowest dev WER.
# KEY=VALUE on the command line fixes one of the params, and KEY='interval(a,b)' adds one.
defaults:
  - optuna
  - _self_

direction: minimize
n_trials: 20
n_jobs: 1  # trials proposed at once; raise it under Slurm
sampler:
  seed: 0  # the same proposals each time, so that the store resumes an interrupted search
  n_startup_trials: 6
params:
  model.optim.lr: tag(log, interval(3e-4, 6e-3))
  model.optim.weight_decay: tag(log, interval(1e-4, 1e-1))
  model.spec_augment.time_masks: range(0, 10)
