# Alerting rules for what jobs.alert cannot report: that no engine is there to run it.
# They expect the scrape job to be named "luajobs". docs/operating.md has the rest.
groups:
  - name: luajobs
    rules:
      - alert: LuajobsEngineDown
        expr: up{job="luajobs"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The engine at {{ $labels.instance }} does not answer, or cannot read its store.

      - alert: LuajobsNotScraped
        expr: absent(up{job="luajobs"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Prometheus knows of no luajobs engine.

      - alert: LuajobsNoWorkerProcess
        expr: max by (job) (luajobs_processes) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: No engine has a worker process, so no job and no alert can run.

      - alert: LuajobsAlertsNotDelivered
        expr: max by (job, queue) (luajobs_items{queue=~"@alert:.+", state!="claimed"}) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The items of {{ $labels.queue }} are failing or stuck.

      - alert: LuajobsProcessesCrashing
        expr: max by (job) (increase(luajobs_crashes_total[15m])) > 3
        labels:
          severity: warning
        annotations:
          summary: Worker processes keep dying.
