import subprocess
import sys
import tempfile

from tests.gpu.simulated_cuda import environment

with tempfile.TemporaryDirectory() as scratch:
    sys.exit(subprocess.call([sys.executable, *sys.argv[1:]], env=environment(scratch)))
