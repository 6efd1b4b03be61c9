# The flashlight decoder, with the word LM and the lexicon that `asrflow export` ships for Riva.
defaults:
  - greedy
  - _self_

strategy: riva
lm_weight: [0.4, 0.8, 1.2, 1.6, 2.0, 2.5]
insertion_bonus: [-2.0, -1.0, 0.0, 1.0]  # added for each word
beam_size: [64, 128, 256, 512]  # widened for as long as that helps on dev
