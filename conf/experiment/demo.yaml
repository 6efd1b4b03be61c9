# @package _global_
# Synthetic German. A run that names no corpus takes these values.
corpus:
  train:
    - ${demo_dir:}/train_home.json
    - ${demo_dir:}/train_kitchen.json
    - ${demo_dir:}/train_travel.json
  dev: ${demo_dir:}/dev.json
  test: ${demo_dir:}/test.json

export:
  language_code: de-DE
