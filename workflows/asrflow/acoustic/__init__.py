"""The model, its batches, fitting and inference: the only importer of NeMo, Lightning and torch.

`settings`, `job` and `run_folder` import none of the three, so any command may use them.
"""
