defaults:
  - default
  - _self_

language: fr
preset_replacements: [["%", " pour cent "], ["€", " euros "], ["&", " et "], ["+", " plus "],
                      ["n°", "numéro "], ["°", " degrés "]]
preset_regex_replacements:
  - ['\bM\.(?= [A-ZÉ])', "monsieur"]
  - ['\bMme\b', "madame"]
  - ['\bMlle\b', "mademoiselle"]
