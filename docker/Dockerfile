# One image for every role. From the repository's root:
#   docker build -f docker/Dockerfile -t splitrange:0.7.0 .
#   docker build -f docker/Dockerfile -t splitrange:0.7.0-cuda --build-arg TORCH=cuda .

FROM python:3.14-bookworm AS build
ARG TORCH=cpu
ENV PATH=/opt/splitrange/bin:$PATH
WORKDIR /source
RUN python -m venv /opt/splitrange

# The slow layers come before the source, so that a change to the code does not repeat them.
# pip's default build of torch is the one for CUDA.
RUN --mount=type=cache,target=/root/.cache/pip \
    case "$TORCH" in \
        cpu) pip install --index-url https://download.pytorch.org/whl/cpu torch==2.16.0 torchvision==0.29.2 ;; \
        cuda) pip install torch==2.16.0 torchvision==0.29.2 ;; \
        *) echo "TORCH must be cpu or cuda" >&2; exit 2 ;; \
    esac
COPY scripts/seal.cmake scripts/
RUN --mount=type=cache,target=/root/.cache/pip \
    CMAKE_TOOLCHAIN_FILE=/source/scripts/seal.cmake pip install pyfhel==3.5.0

COPY pyproject.toml README.md LICENSE ./
COPY src src
COPY protos protos
COPY services services
COPY orchestrator orchestrator
RUN --mount=type=cache,target=/root/.cache/pip pip install ".[pyfhel]"

FROM python:3.14-slim-bookworm
# Pyfhel is linked against OpenMP.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/splitrange /opt/splitrange
COPY --chmod=755 docker/as-owner-of /opt/splitrange/bin/
# The root file system is read-only, and the user may have no name, which torch would ask for.
ENV PATH=/opt/splitrange/bin:$PATH HOME=/tmp USER=splitrange PYTHONUNBUFFERED=1
# GKE mounts the GPU's driver here. Triton would need a C compiler, which this image lacks.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 TORCH_DISABLE_NATIVE_JIT=1
WORKDIR /work
RUN install -d -o 10001 -g 10001 /work/runs
USER 10001:10001
ENTRYPOINT ["splitrange"]
