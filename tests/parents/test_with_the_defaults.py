"""Each family with no setting but `init_from`."""

import pytest

from tests.parents.checks import check_scores_and_export, keeping_its_weights
from tests.parents.stand_ins import FAMILIES

pytestmark = pytest.mark.acceptance


@pytest.mark.parametrize("family", FAMILIES)
def test_a_stand_in_tunes_on_the_demo(cli, parent_file, workspace, no_tools, family):
    parent = parent_file(family)
    with keeping_its_weights(family, parent):
        made = cli("train", "--json", workspace, f"init_from={parent}").json
    assert made["train"]["metrics"]["unalignable_rows"] == 0
    check_scores_and_export(cli, family, parent, made, workspace)
