"""Other forms of NeMo's layers for the length of a training run. The saved model is NeMo's."""
