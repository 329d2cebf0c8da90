groups:
  - name: splitrange
    interval: 5s
    rules:
      - alert: RepliesMostlyWithheld
        expr: >-
          sum by (run, client) (increase(splitrange_replies_total{outcome="withheld"}[2m]))
          / sum by (run, client) (increase(splitrange_replies_total[2m])) > 0.5
        for: 10s
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.client }} has most of its replies withheld in {{ $labels.run }}"

      - alert: FidelityOverLimit
        expr: max by (run) (splitrange_attack_fidelity{party="orchestrator"}) > 0.7
        for: 10s
        labels:
          severity: critical
        annotations:
          summary: "The surrogate agrees with the target on {{ $value | humanizePercentage }} in {{ $labels.run }}"

      - alert: RoundStalled
        expr: >-
          max by (run) (changes(splitrange_step_seconds_count[5m])) == 0
          and on (run) splitrange_run_state{party="orchestrator"} == 0
          unless on (run) changes(splitrange_inversion_progress{party="orchestrator"}[5m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "No step has ended for ten minutes in {{ $labels.run }}"

      # Not by `up`: a Pod that ends is no longer a target, and every service ends with a completed run.
      # A Pod that is replaced leaves its last state behind, so only the latest `instance` counts.
      - alert: ServiceDown
        expr: >-
          (
            max by (run, party) (last_over_time(splitrange_party_info[15m]))
            unless max by (run, party) (splitrange_party_info)
          )
          and on (run) (
            last_over_time(splitrange_run_state{party="orchestrator"}[15m]) != 1 != 3
            and on (run, instance)
            topk by (run) (1, max_over_time(timestamp(splitrange_run_state{party="orchestrator"})[15m:1s]))
          )
        for: 15s
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.party }} is down, and {{ $labels.run }} has not completed"
