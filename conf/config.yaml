defaults:
  - _self_
  - corpus: default
  - text: default
  - shard: default
  - tokenizer: spe_bpe
  - model: auto
  - trainer: default
  - lm: default
  - decoding: greedy
  - export: default
  - align: default
  - label: default
  - audit: default
  - slurm: default
  - command: null
  - workspace
  - experiment: null
  - override hydra/output: workspace
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

root: .          # the workspace
name: default    # a label for the run; it moves to the newest run that has it
seed: 0
effort: 1        # multiplies the training budget: 0.25 for a first look, 4 for a final model
data_dir: null   # where an experiment preset finds its corpora
init_from: null  # fine-tune this model: a REF, a .nemo file or a hub name
continue_from: null  # train this finished model further, with its own corpus and recipe
teacher: null    # also learn this model's hidden states: a REF, a .nemo file or a hub name
score_parent: true   # score the models that these three name beside the new one

distillation:    # with a teacher
  layer: auto    # the teacher's, counted from 1
  width: 256     # principal components of its states, stored as a byte each
  weight: 100    # of their mean squared error, for each second of audio

require:         # train, run and evaluate exit with 3 unless the model meets these, on test or else dev
  max_wer: null     # a fraction, such as 0.1
  as_good_as: null  # a model, which the new one may not be significantly worse than

parent_domain:   # speech of the kind that the parent knew
  test: []       # shows what was forgotten
  train: []      # mixed into training
  share: 0.25    # of the audio in each epoch
