"""Many runs from one command: Hydra proposes the trials, and the store shares their stages."""
