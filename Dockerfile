# docker build -t ebem-dist:0.2.1 .
# docker run --read-only --tmpfs /tmp --user "$(id -u)" -v "$PWD:/data" ebem-dist:0.2.1 \
#     segment images -o out.zarr
FROM python:3.13-slim-trixie

# For --cluster cluster_configs/kubernetes.yaml.
RUN apt-get update && apt-get install -y --no-install-recommends kubectl \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/ebem
COPY pyproject.toml README.md ./
COPY ebem_dist ebem_dist
RUN pip install --no-cache-dir ".[cluster,s3]" && rm -r ebem_dist
COPY cluster_configs cluster_configs
COPY pipelines pipelines

# Mount a volume at the cache to keep compiled kernels between runs.
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba
USER 1000
WORKDIR /data
ENTRYPOINT ["ebem"]
