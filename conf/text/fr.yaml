defaults:
  - default
  - _self_

language: fr
replacements: [["%", " pour cent "], ["€", " euros "], ["&", " et "], ["+", " plus "],
               ["n°", "numéro "], ["°", " degrés "]]
regex_replacements:
  - ['\bM\.(?= [A-ZÉ])', "monsieur"]
  - ['\bMme\b', "madame"]
  - ['\bMlle\b', "mademoiselle"]
