# Scrapes one cluster, and loads the alert rules. See README.md.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  # The rules and the dashboard take each job whose name starts with "quipu" for one cluster.
  - job_name: quipu
    scheme: https
    tls_config: {ca_file: secrets/ca.pem}
    basic_auth: {username: prometheus, password_file: secrets/prometheus.password}
    # Each node by its name, so that one which is gone is missed. These are the ports that compose.yaml publishes.
    # In Kubernetes they are quipu-0.quipu.NAMESPACE.svc:9644 and so on.
    static_configs:
      - targets: ["127.0.0.1:9644", "127.0.0.1:9645", "127.0.0.1:9646"]
