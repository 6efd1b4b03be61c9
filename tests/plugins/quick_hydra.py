"""Hydra reads and merges some 25 files for each command, and the tests run a thousand commands.

With no folder of a user's in the search path those files are always the same, so this keeps them,
and what each choice of groups merges to. Overrides are still parsed and applied by Hydra.
"""

import pickle

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository


def _remembering(method, key_of):
    pickles = {}

    def remembered(self, *arguments, **named):
        if any(source.provider == "user" for source in self.get_sources()):
            return method(self, *arguments, **named)
        key = key_of(*arguments, **named)
        if key not in pickles:
            pickles[key] = pickle.dumps(method(self, *arguments, **named))
        return pickle.loads(pickles[key])

    return remembered


def remember_shipped_files(patch):
    for owner, name, key_of in (
        (ConfigRepository, "load_config", lambda config_path: config_path),
        (
            ConfigLoaderImpl,
            "_compose_config_from_defaults_list",
            lambda defaults, repo: tuple((each.config_path, each.package) for each in defaults),
        ),
    ):
        patch.setattr(owner, name, _remembering(getattr(owner, name), key_of))
