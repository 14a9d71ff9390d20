# One image for Ray's head and workers and for the MLflow server. From the project's root:
#   docker build -f cluster/Dockerfile -t trustlab .
FROM python:3.11-slim-bookworm

# gcc compiles the fused update on first use. KubeRay's probes call wget, and Ray's launcher rsync.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY . /src
# For GPUs, build with --build-arg TORCH_INDEX=https://pypi.org/simple
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --no-cache-dir --index-url "$TORCH_INDEX" -c /src/constraints.txt torch \
    && pip install --no-cache-dir -c /src/constraints.txt "/src[postgres]" "mlflow[auth]"

RUN useradd --create-home --uid 1000 ray
USER ray
WORKDIR /home/ray
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 MLFLOW_DISABLE_TELEMETRY=true
