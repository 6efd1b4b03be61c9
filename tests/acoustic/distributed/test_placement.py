import pytest

from asrflow.acoustic.training.distributed.environment import LaunchedProcess, launched_process
from asrflow.acoustic.training.distributed.placement import place_ranks
from asrflow.acoustic.training.distributed.rendezvous import Agent
from asrflow.base.errors import UserError
from asrflow.config.compose import compose_config


@pytest.fixture(scope="module")
def place():
    trainer = compose_config().trainer

    def local_ranks(nodes, gpus, **settings):
        agents = [Agent(index, node, f"n{node}", 1234) for index, node in enumerate(nodes)]
        placed = place_ranks(trainer.model_copy(update=settings), agents, gpus)
        ranks = [rank for agent in placed for rank in agent]
        assert [int(rank["RANK"]) for rank in ranks] == list(range(int(ranks[0]["WORLD_SIZE"])))
        return [[int(rank["LOCAL_RANK"]) for rank in agent] for agent in placed]

    return local_ranks


def test_auto_takes_every_visible_gpu_or_one_for_each_agent(place):
    assert place([0], gpus=0) == [[0]]
    assert place([0], gpus=4) == place([0], gpus=4, devices=-1) == [[0, 1, 2, 3]]
    assert place([0, 1], gpus=2) == [[0, 1], [0, 1]]
    assert place([0, 1, 0, 1], gpus=8) == [[0], [0], [1], [1]]


@pytest.mark.parametrize(
    ("nodes", "gpus", "settings", "message"),
    [
        ([0], 2, {"devices": 4}, "sees 2"),
        ([0, 0], 1, {}, "--gpus-per-node"),
        ([0, 0], 0, {"devices": 3}, "started 2 times"),
        ([0, 1], 0, {"num_nodes": 3}, "started on 2"),
    ],
)
def test_a_launch_that_does_not_fit_is_refused(place, nodes, gpus, settings, message):
    with pytest.raises(UserError, match=message):
        place(nodes, gpus, **settings)


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({}, LaunchedProcess(3, 4, 1, on_one_node=False)),
        ({"SLURM_STEP_ID": "4294967290"}, None),
        ({"SLURM_PTY_PORT": "40000"}, None),
        ({"RANK": "0", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}, LaunchedProcess(0, 2, 0, True)),
    ],
)
def test_a_shell_in_an_allocation_is_no_launched_process_and_torchrun_outranks_srun(
    monkeypatch, more, expected
):
    step = {"STEP_ID": "0", "PROCID": "3", "NODEID": "1", "STEP_NUM_TASKS": "4"}
    step["STEP_NUM_NODES"] = "2"
    for name, value in ({f"SLURM_{name}": value for name, value in step.items()} | more).items():
        monkeypatch.setenv(name, value)
    assert launched_process() == expected
