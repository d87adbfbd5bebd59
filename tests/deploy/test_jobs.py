"""Each file in jobs/, on small data."""

import dpu


def test_the_quick_start_ranks_pages(job, client):
    dpu.run(job.file, client=client)
    job.assert_ranked()
