# @package _global_
# To keep many GPUs busy: four times the audio in a step, a quarter of the steps, twice the rate.
batch:
  scale: 4
