# @package hydra
# Only a sweep gets a folder from Hydra: all else that a run makes is an artifact.
run:
  dir: ${root}
sweep:
  dir: ${root}/sweeps/${now:%Y-%m-%d_%H-%M-%S}
  subdir: ${hydra.job.num}
