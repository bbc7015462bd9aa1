global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: sortyard
    # A gateway with tokens wants one that allows "metrics":
    # authorization: { credentials_file: /etc/prometheus/sortyard-token }
    static_configs:
      - targets: ["127.0.0.1:7575"]
