# Scrapes the containers of ../compose.yaml. The alert rules and the dashboard need these two job names.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: agentfold-worker
    dns_sd_configs:
      - { names: [worker], type: A, port: 8080 }
  - job_name: agentfold-gateway
    # A gateway's metrics tell of all tenants. The file holds a token with the right "monitor" on all sessions.
    authorization: { credentials_file: /etc/prometheus/agentfold.token }
    dns_sd_configs:
      - { names: [gateway], type: A, port: 8080 }
