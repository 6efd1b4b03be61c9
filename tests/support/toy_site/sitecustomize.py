"""Python loads this into the trials of a toy sweep, which are processes of their own."""

from asrflow.pipeline.graph import stages
from tests.support.toy_sweep import toy_stages

stages().update(toy_stages())
