# The coordinator. Start it with `docker compose up -d`, then: fedsift run --on THIS_FOLDER --out RUN
# Clients reach only the proxy's port. The operator's port is on loopback, and needs operator.pem.

x-part: &part
  image: fedsift-server
  build:
    context: image
    target: server
    args: [BASE, TORCH, HTTPS_PROXY, https_proxy, http_proxy, NO_PROXY, no_proxy]
  # Healthy while the part's processes run and answer.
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
      # The host's HTTP proxy, if it has one, for downloading a backbone.
      HTTPS_PROXY:
      https_proxy:
      NO_PROXY:
      no_proxy:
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
