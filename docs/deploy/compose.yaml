# Three nodes on one machine, with TLS, passwords and a secret for the peers. See README.md.
#
#   ./make-secrets && docker compose up --wait
name: quipu

x-node: &node
  image: quipu:latest
  pull_policy: never # it comes from `make image` and `docker load`
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits:
    nofile: 100000
  # A controlled shutdown hands over the partitions, and spares the next start its log recovery.
  stop_grace_period: 10m
  secrets: [ca.pem, node.pem, node.key, admin.password, peer.secret]
  healthcheck:
    test: [CMD, quipu, node, ready]
    interval: 5s
    timeout: 20s
    start_period: 10m

x-environment: &environment
  QUIPU_VOTERS: 0@quipu-0:9093,1@quipu-1:9093,2@quipu-2:9093
  QUIPU_PEER_LISTEN: ":9093"
  QUIPU_HTTP: ":9644"
  QUIPU_LISTENERS: INSIDE://:9092,OUTSIDE://:9094
  QUIPU_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:SASL_SSL,OUTSIDE:SASL_SSL
  QUIPU_SASL_ENABLED_MECHANISMS: SCRAM-SHA-512,SCRAM-SHA-256
  QUIPU_SSL_KEYSTORE_LOCATION: /run/secrets/node.pem
  QUIPU_SSL_KEY_LOCATION: /run/secrets/node.key
  QUIPU_FIRST_ADMIN_PASSWORD_FILE: /run/secrets/admin.password
  QUIPU_PEER_SECRET_FILE: /run/secrets/peer.secret
  # For the health check, and for `docker compose exec quipu-0 quipu ...`.
  QUIPU_TLS_CA: /run/secrets/ca.pem
  QUIPU_USER: admin
  QUIPU_PASSWORD_FILE: /run/secrets/admin.password

services:
  quipu-0:
    <<: *node
    environment:
      <<: *environment
      QUIPU_ID: "0"
      QUIPU_ADVERTISED_LISTENERS: INSIDE://quipu-0:9092,OUTSIDE://127.0.0.1:9092
    ports: ["127.0.0.1:9092:9094", "127.0.0.1:9644:9644"]
    volumes: ["data-0:/var/lib/quipu"]

  quipu-1:
    <<: *node
    environment:
      <<: *environment
      QUIPU_ID: "1"
      QUIPU_ADVERTISED_LISTENERS: INSIDE://quipu-1:9092,OUTSIDE://127.0.0.1:9093
    ports: ["127.0.0.1:9093:9094", "127.0.0.1:9645:9644"]
    volumes: ["data-1:/var/lib/quipu"]

  quipu-2:
    <<: *node
    environment:
      <<: *environment
      QUIPU_ID: "2"
      QUIPU_ADVERTISED_LISTENERS: INSIDE://quipu-2:9092,OUTSIDE://127.0.0.1:9094
    ports: ["127.0.0.1:9094:9094", "127.0.0.1:9646:9644"]
    volumes: ["data-2:/var/lib/quipu"]

volumes:
  data-0:
  data-1:
  data-2:

secrets:
  ca.pem: {file: secrets/ca.pem}
  node.pem: {file: secrets/node.pem}
  node.key: {file: secrets/node.key}
  admin.password: {file: secrets/admin.password}
  peer.secret: {file: secrets/peer.secret}
