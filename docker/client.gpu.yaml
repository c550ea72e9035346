# Trains on a GPU. The host needs NVIDIA's container toolkit.
#
#   SHARD=/path/to/shard docker compose -f compose.yaml -f compose.gpu.yaml up -d

services:
  client:
    image: fedsift-client-cuda
    build:
      args:
        TORCH: ${TORCH:-default}
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
