# For a few hours of speech with an open vocabulary.
defaults:
  - auto
  - _self_

size: conformer_ctc_mini
encoder:
  n_layers: 6
  d_model: 144
  n_heads: 4
  subsampling: dw_striding
  subsampling_factor: 4
  subsampling_conv_channels: 32
  att_context_size: [8, 8]
  xscaling: false
  conv_kernel_size: 15
  conv_norm_type: layer_norm
  dropout: 0.0
  dropout_pre_encoder: 0.0
  dropout_att: 0.0
