# For a few hours of speech with an open vocabulary. Frames of 80 ms halve the work, which pays
# for a wider and deeper encoder than conformer_ctc_tiny has.
defaults:
  - auto
  - _self_

size: fastconformer_ctc_tiny
encoder:
  n_layers: 6
  d_model: 144
  n_heads: 4
  subsampling: dw_striding
  subsampling_factor: 8
  subsampling_conv_channels: 32
  att_context_size: [4, 4]
  xscaling: false
  conv_kernel_size: 9
  conv_norm_type: layer_norm
  dropout: 0.0
  dropout_pre_encoder: 0.0
  dropout_att: 0.0
