# One image for the scheduler, the workers and the job. In the root of a clone:
#   docker build --file deploy/Dockerfile --tag dpu:local .
FROM python:3.11-slim

COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY dpu /src/dpu
# For a job with a teacher: --build-arg EXTRAS=teacher
ARG EXTRAS=
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src${EXTRAS:+[$EXTRAS]}"
# For AVX-512, AVX2 and any other processor, so that no container has to compile.
RUN python -m dpu.precompile --portable
RUN useradd --uid 10001 --user-group --no-create-home dpu && install -d -o dpu -g dpu /data

# The settings of dpu's local cluster, which dpu/engine/runtime explains. The first
# three cannot be given as DASK_* variables, whose names Dask turns to lower case.
ENV MALLOC_TRIM_THRESHOLD_=134217728 \
    MALLOC_MMAP_THRESHOLD_=33554432 \
    ARROW_DEFAULT_MEMORY_POOL=system \
    DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE=False \
    DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED=False
# BLAS would start a thread for each of the host's cores, whatever the container's share.
ENV OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
# Any user can then run the image, and with a read-only root.
ENV HOME=/tmp

USER 10001:10001
WORKDIR /data
CMD ["dpu", "--help"]
