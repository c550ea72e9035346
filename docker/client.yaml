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
      args: [BASE, TORCH]
    # Set RUN_AS to a user id that can read the shard, if not everyone can.
    user: "${RUN_AS:-10001}"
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
