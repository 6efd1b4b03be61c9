"""Making training rows with a model: `align`, `label` and `audit`.

Nothing here imports torch until a model is opened.
"""
