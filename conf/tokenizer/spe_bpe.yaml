defaults:
  - _shared
  - _self_

kind: bpe
