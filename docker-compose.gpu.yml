# Trains and runs backbones on an NVIDIA GPU. Name this file in COMPOSE_FILE, as docs/docker.md shows.
services:
  api: &gpu
    build:
      args:
        TORCH_INDEX_URL: ""
    environment:
      TYPICA_DEVICE: cuda # not `auto`: a process that was promised a GPU should stop, and not run slowly in silence
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
  worker: *gpu
