# promtool's tests of the rules that are shipped.
rule_files: [../../.packaging/prometheus-rules.yml]
tests:
  - name: an engine that is away for one scrape raises nothing, and one that stays away does
    interval: 1m
    input_series:
      - { series: 'up{job="luajobs", instance="a"}', values: 1 0 1 1 0 0 0 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 2m, exp_samples: [] }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples: [{ labels: '{alertname="LuajobsEngineDown"}', value: 1 }]

  - name: each of the other rules fires
    interval: 1m
    input_series:
      - { series: luajobs_processes, values: 0x10 }
      - { series: luajobs_crashes_total, values: 0+1x10 }
      - { series: 'luajobs_items{queue="@alert:on-call", state="delayed"}', values: 1x10 }
      - { series: 'luajobs_items{queue="mail", state="delayed"}', values: 1x10 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="LuajobsNotScraped"}', value: 1 }
          - { labels: '{alertname="LuajobsNoWorkerProcess"}', value: 1 }
          - { labels: '{alertname="LuajobsAlertsNotDelivered"}', value: 1 }
          - { labels: '{alertname="LuajobsProcessesCrashing"}', value: 1 }
