# Envoy with mcplimit in front of a small MCP server. The profile `global` adds two Envoys that
# share one budget. `e2e/compose.sh prepare` writes the files under dist/compose; see docs/guides/compose.md.
name: mcplimit

x-envoy: &envoy
  image: envoyproxy/envoy:v1.40.2
  command: [--config-path, /etc/envoy/envoy.yaml, --concurrency, "4", --log-level, warn]

x-replica: &replica
  <<: *envoy
  profiles: [global]
  depends_on: [mcpserver, ratelimit]
  environment:
    MCPLIMIT_SECRET: ${MCPLIMIT_SECRET:-a secret that is good for this demo only}
  volumes:
    - ../dist/mcplimit.wasm:/etc/envoy/mcplimit.wasm:ro
    - ../dist/compose/envoy-global.yaml:/etc/envoy/envoy.yaml:ro

services:
  mcpserver:
    image: busybox:1.37
    init: true
    command: [/mcpserver, -listen, "0.0.0.0:3001"]
    volumes:
      - ../dist/compose/mcpserver:/mcpserver:ro

  envoy:
    <<: *envoy
    depends_on: [mcpserver]
    ports: ["127.0.0.1:10000:10000", "127.0.0.1:9901:9901"]
    volumes:
      - ../dist/mcplimit.wasm:/etc/envoy/mcplimit.wasm:ro
      - ../dist/compose/envoy.yaml:/etc/envoy/envoy.yaml:ro

  envoy-a:
    <<: *replica
    ports: ["127.0.0.1:10001:10000"]

  envoy-b:
    <<: *replica
    ports: ["127.0.0.1:10002:10000"]

  ratelimit:
    image: envoyproxy/ratelimit:3fb70258
    profiles: [global]
    command: [/bin/ratelimit]
    depends_on:
      redis: {condition: service_healthy}
    environment:
      PORT: "8080"
      USE_STATSD: "false"
      REDIS_SOCKET_TYPE: tcp
      REDIS_URL: redis:6379
      RUNTIME_ROOT: /data
      RUNTIME_SUBDIRECTORY: ratelimit
      RUNTIME_WATCH_ROOT: "false"
    volumes:
      - ../dist/compose/ratelimit.yaml:/data/ratelimit/config/mcplimit.yaml:ro

  redis:
    image: redis:7
    profiles: [global]
    # Without persistence, a restart of Redis would reset every quota.
    command: [redis-server, --appendonly, "yes"]
    healthcheck: {test: [CMD, redis-cli, ping], interval: 1s, retries: 30}
    volumes:
      - counts:/data

volumes:
  counts:
