defaults:
  - default
  - _self_

language: es
replacements: [["%", " por ciento "], ["€", " euros "], ["&", " y "], ["+", " más "], ["°", " grados "]]
regex_replacements:
  - ['\bSr\.', "señor"]
  - ['\bSra\.', "señora"]
  - ['\bUd\.', "usted"]
