# A coordinator and three clients on one machine, as `make up` starts them. Each service is the
# one in that party's own compose file. DEMO is a folder with scene/ and deployment/ in it.
# The clients' network holds only them and the proxy, and has no way out.

# The host's HTTP proxy is not the way to a container beside them.
x-direct: &direct {NO_PROXY: proxy, no_proxy: proxy}

services:
  superlink:
    extends: {file: "${DEMO}/deployment/coordinator/compose.yaml", service: superlink}

  executor:
    extends: {file: "${DEMO}/deployment/coordinator/compose.yaml", service: executor}

  proxy:
    extends: {file: "${DEMO}/deployment/coordinator/compose.yaml", service: proxy}
    networks: [default, clients]

  client-0:
    extends: {file: "${DEMO}/deployment/clients/client-0/compose.yaml", service: client}
    networks: [clients]
    environment: *direct
    volumes:
      - ${DEMO}/scene/client-0:/shard:ro
      - state-0:/party/state

  client-1:
    extends: {file: "${DEMO}/deployment/clients/client-1/compose.yaml", service: client}
    networks: [clients]
    environment: *direct
    volumes:
      - ${DEMO}/scene/client-1:/shard:ro
      - state-1:/party/state

  client-2:
    extends: {file: "${DEMO}/deployment/clients/client-2/compose.yaml", service: client}
    networks: [clients]
    environment: *direct
    volumes:
      - ${DEMO}/scene/client-2:/shard:ro
      - state-2:/party/state

networks:
  clients:
    internal: true

volumes:
  superlink-state:
  executor-state:
  state-0:
  state-1:
  state-2:
