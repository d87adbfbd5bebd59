import pytest
from distributed.comm.core import CommClosedError

import dpu
from dpu.engine.cluster import Cluster, using


def test_a_connection_that_is_lost_while_a_result_is_fetched_is_an_error(client, monkeypatch):
    async def lost(*arguments, **options):
        raise CommClosedError

    monkeypatch.setattr(client, "_gather", lost)
    with pytest.raises(dpu.DpuError, match="connection to the cluster"), using(client) as cluster:
        cluster.map("Working", abs, [-1])


def test_tasks_that_are_sent_in_several_graphs_keep_their_order(client, monkeypatch):
    monkeypatch.setattr("dpu.engine.cluster._TASKS_AT_ONCE", 3)
    assert Cluster(client).map("Rounding", round, range(4, 80, 10), ndigits=-1) == [
        *range(0, 80, 10)
    ]
