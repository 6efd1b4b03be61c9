"""What the stages `align`, `label` and `audit` share."""
