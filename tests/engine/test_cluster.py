import pytest
from distributed.comm.core import CommClosedError

import dpu
from dpu.engine.cluster import using


def test_a_connection_that_is_lost_while_a_result_is_fetched_is_an_error(client, monkeypatch):
    async def lost(*arguments, **options):
        raise CommClosedError

    monkeypatch.setattr(client, "_gather", lost)
    with pytest.raises(dpu.DpuError, match="connection to the cluster"), using(client) as cluster:
        cluster.map("Working", abs, [-1])
