# The client @name@. It opens no port, and dials only @host@:@port@.
#
#   SHARD=/path/to/shard docker compose up -d
#
# What it agrees to is in config/client.toml. Its copy of each finished run is in its volume:
#
#   docker compose cp client:/party/state/runs .

services:
  client:
    image: fedsift-client
    build:
      context: image
      target: client
      args: [BASE, TORCH, HTTPS_PROXY, https_proxy, http_proxy, NO_PROXY, no_proxy]
    # Set RUN_AS to a user id that can read the shard, if not everyone can.
    user: "${RUN_AS:-10001}"
    # The host's HTTP proxy, if it has one.
    environment: [HTTPS_PROXY, https_proxy, NO_PROXY, no_proxy]
    # Healthy while it is connected. If it is not:
    #   docker compose run --rm client doctor /party --shard /shard
    healthcheck:
      test: find /tmp/healthy -newermt '15 seconds ago' | grep -q .
      interval: 5s
      timeout: 5s
      start_period: 2m
    restart: unless-stopped
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging:
      driver: local
    volumes:
      - ./config:/party/config:ro
      - ${SHARD:-./shard}:/shard:ro
      - state:/party/state

volumes:
  state:
