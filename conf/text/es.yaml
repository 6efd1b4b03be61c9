defaults:
  - default
  - _self_

language: es
preset_replacements: [["%", " por ciento "], ["€", " euros "], ["&", " y "], ["+", " más "], ["°", " grados "]]
preset_regex_replacements:
  - ['\bSr\.', "señor"]
  - ['\bSra\.', "señora"]
  - ['\bUd\.', "usted"]
