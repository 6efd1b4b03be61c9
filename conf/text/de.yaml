defaults:
  - default
  - _self_

language: de
preset_replacements: [["%", " Prozent "], ["€", " Euro "], ["$", " Dollar "], ["&", " und "], ["+", " plus "],
                      ["°C", " Grad Celsius "], ["°", " Grad "], ["§", " Paragraf "], ["ſ", "s"]]
preset_regex_replacements:
  - ['\b[Zz]\. ?B\.', "zum Beispiel"]
  - ['\b[Dd]\. ?h\.', "das heißt"]
  - ['\busw\.', "und so weiter"]
  - ['\bbzw\.', "beziehungsweise"]
  - ['\bca\.', "circa"]
  - ['\bDr\.', "Doktor"]
  - ['\bNr\.', "Nummer"]
