"""The model, its batches, fitting and inference: the only importer of NeMo, Lightning and torch.

`settings`, `training.job` and `training.run_folder` import none, so any command may use them.
"""
