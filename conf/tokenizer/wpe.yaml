defaults:
  - _shared
  - _self_

kind: wpe
