defaults:
  - default
  - _self_

language: ja
unicode_form: NFKC  # joins half-width and full-width forms
remove_cjk_spaces: true
preset_replacements: [["%", "パーセント"]]
