# NeMo's batched beam search with the subword n-gram of `asrflow lm`.
defaults:
  - greedy
  - _self_

strategy: beam_lm
