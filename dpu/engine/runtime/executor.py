"""Runs a stage's tasks, on a Dask cluster or in this process."""

import operator
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias, TypeVar

import dask.config
from dask.core import literal
from dask.delayed import Delayed, delayed
from distributed import Client, KilledWorker, Worker, as_completed
from distributed.client import FutureCancelledError
from distributed.comm.core import CommClosedError

from dpu.engine.runtime.bundles import LightTask, into_bundles, run_bundle
from dpu.engine.runtime.connection import ClusterSpec, Connection
from dpu.engine.runtime.progress import Progress, Step
from dpu.errors import DpuError
from dpu.io.place import Place, unique_name
from dpu.store import lock
from dpu.store.commits import LOCK
from dpu.store.scratch import Scratch

Result = TypeVar("Result")

CLUSTER_FAILURES = (KilledWorker, CommClosedError, FutureCancelledError)
_TASKS_AT_ONCE = 4096  # The scheduler serves nobody while it takes in a graph.
_IDLE_TIMEOUT_SECONDS = 60
_GRACE_SECONDS = 3


class InProcess:
    """Stands in for a `Cluster` in a small step, and runs its tasks one after another."""

    threads = 1

    def check_visible(self, addresses: Sequence[str], *, to_write: bool = False) -> None:
        pass

    def share(self, value: Any) -> Any:
        return value

    def map(
        self, step: Step | str, task: Callable[..., Result], items: Sequence[Any], /, **shared: Any
    ) -> list[Result]:
        if isinstance(task, LightTask):
            bundles = into_bundles(task, items, self.threads)
            return [result for each in bundles for result in run_bundle(each, **shared)]
        return [task(item, **shared) for item in items]


class Cluster(Connection):
    """Runs tasks on Dask. It connects at its first task.

    Locks are taken in the name of `job`, if given, so that a restart of that job takes them over.
    """

    def __init__(self, client: Client | ClusterSpec | None = None, job: str | None = None) -> None:
        super().__init__(client)
        self._token = unique_name()  # It is in the key of every task.
        self._awaited: Sequence[Any] = ()
        self.job = job
        self.progress = Progress(self._token)

    @property
    def threads(self) -> int:
        return max(1, int(sum(self.client.nthreads().values())))

    def share(self, value: Any) -> Any:
        """Return a future of the value. Unlike scattered data, it survives a worker's death."""
        return self.submit(operator.call, literal(value))  # Dask does not search it for futures.

    def map(
        self, step: Step | str, task: Callable[..., Result], items: Sequence[Any], /, **shared: Any
    ) -> list[Result]:
        """Return `task(item, **shared)` for each item, in order."""
        return self.gather(step, self.submit_each(task, items, **shared))

    def submit(self, function: Callable[..., Any], *args: Any) -> Any:
        """Return a future, which later tasks can take in place of its value."""
        return self.client.submit(function, *args, key=self._new_key(function))

    def submit_each(
        self, function: Callable[..., Any], items: Sequence[Any], /, **shared: Any
    ) -> list[Any]:
        """Return a future of `function(item, **shared)` for each item."""
        if isinstance(function, LightTask):
            bundles = into_bundles(function, items, self.threads)
            done = zip(self.submit_each(run_bundle, bundles, **shared), bundles, strict=True)
            picks = [[future, at] for future, it in done for at in range(len(it.items))]
            return self.submit_each(_pick, picks)
        key = self._new_key(function)
        keys = [f"{key}-{index}" for index in range(len(items))]
        parts = (slice(at, at + _TASKS_AT_ONCE) for at in range(0, len(items), _TASKS_AT_ONCE))
        return [
            future
            for part in parts
            for future in self.client.map(function, items[part], key=keys[part], **shared)
        ]

    def persist(self, lazy: Delayed) -> Delayed:
        """Start computing a graph, and leave its value on the cluster."""
        # The graph names every segment, and Dask would advise the user on how to shrink it.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
            persisted: Delayed = delayed(self.client.compute(lazy))
        return persisted

    def gather(self, step: Step | str, futures: Sequence[Any]) -> list[Any]:
        results = {future.key: it for future, it in self.as_completed(Step.of(step), futures)}
        return [results[future.key] for future in futures]

    def as_completed(self, step: Step, futures: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        """Yield each future with its result as it arrives. The first failure cancels the rest."""
        self._awaited = futures
        with self.progress.track(self.client, step, len(futures)) as count_task:
            try:
                self.raise_if_stopped()
                # With `with_results`, Dask waits for ever if the scheduler dies during a fetch.
                for batch in as_completed(futures, loop=self.client.loop).batches():
                    for future, result in zip(batch, self.client.gather(batch), strict=True):
                        count_task()
                        yield future, result
            except BaseException:
                with suppress(Exception):
                    self.client.cancel(list(futures))
                self.raise_if_stopped()
                raise
            finally:
                self._awaited = ()

    def stop(self, reason: DpuError) -> None:
        """Make the running step, and any later one, raise `reason`. Another thread calls this."""
        self._stop_reason = reason
        with suppress(Exception):
            if awaited := list(self._awaited):
                self.client.cancel(awaited)

    @contextmanager
    def hold_lock(self, place: Place, kind: str) -> Iterator[lock.LockHolder]:
        """Lock a corpus or a ranking. If the lock is cancelled or lost, the work stops."""
        with (
            lock.locked(place, kind, self.stop, self.progress.describe, self.job) as holder,
            self._require_writable(str(place / LOCK)),
        ):
            yield holder

    @contextmanager
    def open_scratch(self, staging_dir: Place) -> Iterator[Scratch]:
        """Make scratch space for tasks that write into `staging_dir`. None outlives the block."""
        scratch = Scratch.create(staging_dir)
        try:
            yield scratch
        except BaseException:
            # Dask cannot interrupt a task. Ours stop when they see that the scratch space is gone.
            scratch.close()
            self._wait_until_idle()
            raise
        finally:
            scratch.close()

    def _wait_until_idle(self) -> None:
        """Wait until no worker runs one of our tasks, as a cancelled task runs to its end."""
        if not self.is_connected:
            return
        deadline = time.monotonic() + _IDLE_TIMEOUT_SECONDS
        with suppress(Exception):
            while self.client.status == "running" and time.monotonic() < deadline:
                if not any(self.client.run(_is_running, self._token, on_error="ignore").values()):
                    return
                time.sleep(0.05)
        time.sleep(_GRACE_SECONDS)  # The workers are out of reach, and may be in mid-write.

    def _new_key(self, function: Callable[..., Any]) -> str:
        return f"{function.__name__.strip('_')}-{self._token}{unique_name()}"


Executor: TypeAlias = Cluster | InProcess
# The command line passes a Cluster, and a job file a ClusterSpec, to choose where the work runs.
ClientLike: TypeAlias = Client | Cluster | ClusterSpec | None


@contextmanager
def open_cluster(client: ClientLike) -> Iterator[Cluster]:
    """Provide the cluster for one public call, and turn Dask's failures into `DpuError`."""
    cluster = client if isinstance(client, Cluster) else Cluster(client)
    try:
        yield cluster
    except KilledWorker as error:
        message = _explain_deaths(error, cluster.progress.step, cluster.is_local)
        raise DpuError(message) from error
    except (CommClosedError, FutureCancelledError) as error:
        raise DpuError(
            "The connection to the cluster was lost, or the work was cancelled there."
        ) from error
    finally:
        if cluster is not client:
            cluster.close()


def _explain_deaths(error: KilledWorker, step: Step, is_local: bool) -> str:
    limit, threads = error.last_worker.memory_limit, error.last_worker.nthreads
    size = f"more than its {limit / 1e9:.1f} GB" if limit else "more memory"
    flags = " (raise --memory-limit, or lower --workers)" if is_local else ""
    remedies = [f"give each worker {size}{flags}"]
    if threads > 1:
        remedies.append(f"give each one thread, not {threads}")
    if step.memory_remedy:
        remedies.append(step.memory_remedy)
    return (
        f"Workers died again and again during {step.label!r}, most likely for lack of "
        f"memory; {', or '.join(remedies)}."
    )


def _pick(results_and_index: list[Any]) -> Any:
    results, index = results_and_index
    return results[index]


def _is_running(token: str, dask_worker: Worker) -> bool:
    return any(token in str(key) for key in dask_worker.active_keys)
