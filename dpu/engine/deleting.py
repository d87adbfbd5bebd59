"""Removes the pages that a user lists."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from dpu.engine.cluster import Cluster
from dpu.engine.survey import find_pages
from dpu.pages.seeds import Seed
from dpu.store.corpus import View
from dpu.store.place import Place
from dpu.store.segments import Segment


def delete(
    cluster: Cluster,
    segments: Sequence[Segment],
    names: Sequence[Seed],
    views: Mapping[str, View],
    stage: Place,
) -> tuple[list[Segment], list[str]]:
    """The segments without those pages, and the names that matched none."""
    numbers = [n for n, each in enumerate(segments) if each.entry.pages and not each.is_vacated]
    found = find_pages(cluster, [segments[number] for number in numbers], names)
    positions = defaultdict(list)
    for page in found.pages:
        positions[numbers[page.segment]].append(page.position)
    tasks = [(segments[number], np.array(at)) for number, at in positions.items()]
    masked = cluster.map("Deleting pages", _mask, tasks, views=views, stage=stage)
    changed = dict(zip(positions, masked, strict=True))
    return [changed.get(number, each) for number, each in enumerate(segments)], found.unmatched


def _mask(task: tuple[Segment, np.ndarray], views: Mapping[str, View], stage: Place) -> Segment:
    """The rows go into reserve, or their documents would look new to the next ingest."""
    segment, positions = task
    live = segment.live()
    reserved = np.union1d(segment.reserved(), live[positions])
    return segment.keeping(stage, np.delete(live, positions), reserved, views)
