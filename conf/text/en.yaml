defaults:
  - default
  - _self_

language: en
replacements: [["%", " percent "], ["&", " and "], ["+", " plus "], ["°", " degrees "]]
regex_replacements:
  - ['\$1\b(?![.,]\d| [mb]illion)', "one dollar"]
  - ['\$(\d+(?:[.,]\d+)*(?: [mb]illion)?)', '\1 dollars']
  - ['£(\d+(?:[.,]\d+)*(?: [mb]illion)?)', '\1 pounds']
  - ['€(\d+(?:[.,]\d+)*(?: [mb]illion)?)', '\1 euros']
  - ['\bMr\b\.?', "mister"]
  - ['\bMrs\b\.?', "missus"]
