from dpu.engine.runtime.executor import Cluster
from dpu.method.core import compiled

LOOP = """
import numpy as np
from dpu.method.core.compiled import Vector, in_place

@in_place
def first(values: Vector[np.int64]):
    return values[0]
"""


def test_the_client_says_once_that_its_workers_are_compiling(client, tmp_path, caplog):
    def add_to_path():
        import sys

        sys.path.append(str(tmp_path))

    def call(value):
        import numpy as np
        from new_loop import first

        return first(np.array([value]))

    (tmp_path / "new_loop.py").write_text(f"{LOOP}# in {tmp_path}, so that no cache has it\n")
    client.run(add_to_path)
    compiled.warn_of_compiling.cache_clear()
    assert Cluster(client).map("Calling", call, range(4)) == [0, 1, 2, 3]
    assert caplog.text.count("Compiling loops for this machine") == 1
