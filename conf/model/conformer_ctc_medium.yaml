# NVIDIA's Conformer-CTC Medium, 30M parameters.
defaults:
  - _published
  - _self_

size: conformer_ctc_medium
encoder:
  n_layers: 18
  d_model: 256
  n_heads: 4
