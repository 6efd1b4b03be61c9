# For CPUs and for corpora of a few hours at most. With so little speech, full attention learns
# the training sentences by heart; local attention has to listen.
defaults:
  - auto
  - _self_

size: conformer_ctc_tiny
encoder:
  n_layers: 4
  d_model: 96
  n_heads: 4
  subsampling: dw_striding
  subsampling_factor: 4
  subsampling_conv_channels: 32
  att_context_size: [4, 4]
  xscaling: false
  conv_kernel_size: 9
  dropout: 0.1
  dropout_pre_encoder: 0.0
  dropout_att: 0.0
