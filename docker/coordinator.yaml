# The coordinator. Start it with `docker compose up -d`, then: fedsift run --on THIS_FOLDER --out RUN
# Clients reach only the proxy's port. The operator's port is on loopback, and needs operator.pem.

x-part: &part
  image: fedsift-server
  build:
    context: image
    target: server
    args: [BASE, TORCH]
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

services:
  superlink:
    <<: *part
    environment:
      FEDSIFT_PART: superlink
    ports:
      - "127.0.0.1:@control_port@:@control_port@"
    volumes:
      - ./config:/party/config:ro
      - superlink-state:/party/state

  executor:
    <<: *part
    environment:
      FEDSIFT_PART: executor
      XDG_CACHE_HOME: /party/state/cache
    volumes:
      - ./config:/party/config:ro
      - ./test:/party/test:ro
      - ./runs:/party/runs
      - executor-state:/party/state

  proxy:
    <<: *part
    environment:
      FEDSIFT_PART: proxy
    # While a part is down, its name must not be looked up outside.
    dns: [127.0.0.1]
    ports:
      - "${INTERFACE:-@interface@}:@port@:@port@"
    volumes:
      - ./config:/party/config:ro

volumes:
  superlink-state:
  executor-state:
