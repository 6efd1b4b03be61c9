defaults:
  - _shared
  - _self_

kind: word
