import pytest

from dpu.engine.runtime.bundles import light
from dpu.engine.runtime.executor import Cluster, InProcess
from dpu.io.place import place_at


@pytest.mark.parametrize("count", [0, 1, 21])
def test_light_tasks_give_their_results_in_order(client, count):
    task, items = light(int, place_at("s3://never-asked")), [f"{n:b}" for n in range(count)]
    for executor in (Cluster(client), InProcess()):
        assert executor.map("Parsing", task, items, base=2) == list(range(count))
        with pytest.raises(ValueError, match="'two'"):
            executor.map("Parsing", task, [*items, "two"], base=2)
