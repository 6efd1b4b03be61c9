defaults:
  - default
  - _self_

language: zh
unicode_form: NFKC  # joins half-width and full-width forms
remove_cjk_spaces: true
