defaults:
  - default
  - _self_

language: en
preset_replacements: [["%", " percent "], ["&", " and "], ["+", " plus "], ["°", " degrees "]]
preset_regex_replacements:
  - ['\bMr\b\.?', "mister"]
  - ['\bMrs\b\.?', "missus"]
  # For amounts that stay in digits, as under numbers_to_words=false.
  - ['\$1\b(?![.,/: ]\d| [mb]illion)', "one dollar"]
  - ['£1\b(?![.,/: ]\d| [mb]illion)', "one pound"]
  - ['€1\b(?![.,/: ]\d| [mb]illion)', "one euro"]
  - ['\$(\d++(?:[.,]\d++)*+(?![\w/:]| \d{3})(?: [mb]illion)?)', '\1 dollars']
  - ['£(\d++(?:[.,]\d++)*+(?![\w/:]| \d{3})(?: [mb]illion)?)', '\1 pounds']
  - ['€(\d++(?:[.,]\d++)*+(?![\w/:]| \d{3})(?: [mb]illion)?)', '\1 euros']
