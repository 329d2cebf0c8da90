rule_files: [alerts.yml]
evaluation_interval: 5s
tests:
  - name: only the client that loses most of its replies is named
    interval: 5s
    input_series:
      - {series: 'splitrange_replies_total{run="a", client="client-0", outcome="sent"}', values: 0+3x40}
      - {series: 'splitrange_replies_total{run="a", client="client-0", outcome="withheld"}', values: 0+7x40}
      - {series: 'splitrange_replies_total{run="b", client="client-0", outcome="sent"}', values: 0+6x40}
      - {series: 'splitrange_replies_total{run="b", client="client-0", outcome="withheld"}', values: 0+4x40}
    alert_rule_test:
      - eval_time: 1m
        alertname: RepliesMostlyWithheld
        exp_alerts:
          - exp_labels: {severity: warning, run: a, client: client-0}
            exp_annotations: {summary: client-0 has most of its replies withheld in a}

  - name: fidelity counts only if it lasts, and only from the orchestrator
    interval: 5s
    input_series:
      - {series: 'splitrange_attack_fidelity{run="a", party="orchestrator"}', values: 0.9 0.2x5 0.8x10}
      - {series: 'splitrange_attack_fidelity{run="b", party="client-1"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 15s, alertname: FidelityOverLimit}
      - eval_time: 1m
        alertname: FidelityOverLimit
        exp_alerts:
          - exp_labels: {severity: critical, run: a}
            exp_annotations: {summary: The surrogate agrees with the target on 80% in a}

  - name: a run stalls if its steps stop, but not if they are slow, or it is inverting or over
    interval: 1m
    input_series:
      - {series: 'splitrange_step_seconds_count{run="stuck"}', values: 1 2 3x20}
      - {series: 'splitrange_step_seconds_count{run="slow"}', values: 0x3 1x3 2x3 3x3 4x3}
      - {series: 'splitrange_step_seconds_count{run="over"}', values: 9x20}
      - {series: 'splitrange_step_seconds_count{run="inverting"}', values: 9x20}
      - {series: 'splitrange_inversion_progress{run="inverting", party="orchestrator"}', values: 0+0.01x20}
      - {series: 'splitrange_run_state{run="inverting", party="orchestrator"}', values: 0x20}
      - {series: 'splitrange_run_state{run="stuck", party="orchestrator"}', values: 0x20}
      - {series: 'splitrange_run_state{run="slow", party="orchestrator"}', values: 0x20}
      - {series: 'splitrange_run_state{run="over", party="orchestrator"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: RoundStalled}
      - eval_time: 13m
        alertname: RoundStalled
        exp_alerts:
          - exp_labels: {severity: warning, run: stuck}
            exp_annotations: {summary: No step has ended for ten minutes in stuck}

  - name: a party is down unless its run was completed or interrupted
    interval: 5s
    input_series:
      - {series: 'splitrange_party_info{run="a", party="aggregator"}', values: 1 1 stale}
      - {series: 'splitrange_party_info{run="a", party="client-0"}', values: 1x20}
      - {series: 'splitrange_run_state{run="a", party="orchestrator"}', values: 0 0 2 stale}
      - {series: 'splitrange_party_info{run="b", party="orchestrator"}', values: 1 1 stale}
      - {series: 'splitrange_run_state{run="b", party="orchestrator"}', values: 0 0 stale}
      - {series: 'splitrange_party_info{run="c", party="aggregator"}', values: 1 1 stale}
      - {series: 'splitrange_run_state{run="c", party="orchestrator"}', values: 0 1 stale}
      - {series: 'splitrange_party_info{run="d", party="aggregator"}', values: 1 1 stale}
      - {series: 'splitrange_run_state{run="d", party="orchestrator"}', values: 0 3 stale}
    alert_rule_test:
      - {eval_time: 5s, alertname: ServiceDown}
      - eval_time: 1m
        alertname: ServiceDown
        exp_alerts:
          - exp_labels: {severity: critical, run: a, party: aggregator}
            exp_annotations: {summary: "aggregator is down, and a has not completed"}
          - exp_labels: {severity: critical, run: b, party: orchestrator}
            exp_annotations: {summary: "orchestrator is down, and b has not completed"}

  - name: only the latest of an orchestrator's Pods says how its run stands
    interval: 5s
    input_series:
      - {series: 'splitrange_party_info{run="a", party="aggregator", instance="c"}', values: 1x7 stale}
      - {series: 'splitrange_run_state{run="a", party="orchestrator", instance="old"}', values: 0 0 stale}
      - {series: 'splitrange_run_state{run="a", party="orchestrator", instance="new"}', values: _x4 0 0 1 stale}
      - {series: 'splitrange_party_info{run="b", party="aggregator", instance="c"}', values: 1x7 stale}
      - {series: 'splitrange_run_state{run="b", party="orchestrator", instance="old"}', values: 0 3 stale}
      - {series: 'splitrange_run_state{run="b", party="orchestrator", instance="new"}', values: _x4 0x30}
    alert_rule_test:
      - eval_time: 2m
        alertname: ServiceDown
        exp_alerts:
          - exp_labels: {severity: critical, run: b, party: aggregator}
            exp_annotations: {summary: "aggregator is down, and b has not completed"}
