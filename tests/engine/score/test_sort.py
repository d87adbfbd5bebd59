import numpy as np
import pyarrow as pa
import pytest

from dpu.engine.score.sort import rank_rows


@pytest.mark.parametrize(("rows", "distinct"), [(0, 1), (1, 1), (50, 1), (500, 3), (500, 900)])
def test_rows_are_ranked_by_score_and_ties_by_id(rows, distinct):
    rng = np.random.default_rng(0)
    ids, scores = (
        rng.permutation(rows).astype(str).tolist(),
        rng.integers(distinct, size=rows) - 1.0,
    )
    strings = dict.fromkeys(("id", "url", "title"), pa.array(ids, pa.large_string()))
    table = pa.table({**strings, "score": scores, "probability": scores})
    ranked = rank_rows(pa.concat_tables([table[: rows // 2], table[rows // 2 :]]), rows_before=7)
    assert ranked["id"].to_pylist() == [id for _, id in sorted(zip(-scores, ids, strict=True))]
    assert ranked["rank"].to_pylist() == list(range(8, 8 + rows))
