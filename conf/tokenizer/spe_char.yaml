defaults:
  - _shared
  - _self_

kind: char
