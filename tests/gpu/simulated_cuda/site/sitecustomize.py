"""Adds the simulated GPUs when torch is imported, so that other processes pay nothing for them."""

import ctypes
import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader


class TorchWithGpus(SourceFileLoader):
    @classmethod
    def find_spec(cls, name, _path=None, _target=None):
        if name != "torch":
            return None
        spec = PathFinder.find_spec(name)
        spec.loader = cls(name, spec.origin)
        return spec

    def exec_module(self, module):
        # torch looks for CUDA's hooks once, while it is imported.
        ctypes.CDLL(os.environ["ASRFLOW_TEST_CUDA_BACKEND"])
        super().exec_module(module)
        from tests.gpu.simulated_cuda.runtime import install

        install()


sys.meta_path.insert(0, TorchWithGpus)
