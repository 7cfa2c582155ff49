groups:
  - name: hv-edge
    rules:
      - alert: HvEdgeDown
        expr: up{job="hv-edge"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "hv-edge on {{ $labels.instance }} does not answer. Its bans stay in the kernel until they expire."
      - alert: HvEdgeDegraded
        expr: hv_edge_healthy == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "hv-edge on {{ $labels.instance }} has a problem: see hv-edge status."
      - alert: HvEdgeUpstreamDown
        expr: hv_edge_upstream_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The upstream of {{ $labels.instance }} cannot be reached, or keeps failing."
      - alert: HvEdgeUpstreamErrors
        expr: >-
          (sum without (status) (rate(hv_edge_upstream_responses_total{status="5xx"}[5m])) + rate(hv_edge_upstream_unanswered_total[5m]))
          / (sum without (status) (rate(hv_edge_upstream_responses_total[5m])) + rate(hv_edge_upstream_unanswered_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the requests to the upstream of {{ $labels.instance }} fail."
      - alert: HvEdgeUpstreamSlow
        expr: histogram_quantile(0.5, rate(hv_edge_upstream_latency_seconds_bucket[5m])) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The upstream of {{ $labels.instance }} takes over 2.5 s to begin most responses."
      - alert: HvEdgeUnderPressure
        expr: hv_edge_pressure > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is short of slots, sockets or memory: see hv-edge status."
      - alert: HvEdgeLayerFailing
        expr: hv_edge_layer_active == 1 and hv_edge_layer_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.layer }} on {{ $labels.instance }} does not hold every ban."
      - alert: HvEdgeLayerKeepsBeingRepaired
        expr: increase(hv_edge_layer_repairs_total[30m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "Another program on {{ $labels.instance }} keeps changing hv-edge's {{ $labels.layer }} state."
      - alert: HvEdgeTurningClientsAway
        expr: rate(hv_edge_refused_total{verdict=~"global-full|table-full"}[5m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is full, and refuses clients that did nothing wrong. Consider hv-edge mode attack."
      - alert: HvEdgeTableNearlyFull
        expr: hv_edge_table_used{table=~"bans_manual|bans_remote"} / hv_edge_table_limit > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} on {{ $labels.instance }} is over 80% full."
      - alert: HvEdgeBansUnrecorded
        expr: increase(hv_edge_unrecorded_bans_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Offenders go unbanned on {{ $labels.instance }}: raise host.auto_bans."
      - alert: HvEdgeCertificateExpiring
        expr: hv_edge_certificate_expiry_timestamp_seconds - time() < 86400
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within a day."
      - alert: HvEdgeStillObserving
        expr: hv_edge_mode{mode="observe"} == 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has dropped nothing for a day, because its mode is observe."
      - alert: HvEdgeNodeHasNoPeers
        expr: hv_edge_node_ready == 1 and hv_edge_node_peers == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The node on {{ $labels.instance }} knows no other server, so its posts have one copy."
      - alert: HvEdgeNodeRepairStuck
        expr: hv_edge_node_repair_waiting_buckets > 0.1 * hv_edge_node_buckets
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the buckets on {{ $labels.instance }} are missing at another keeper."
      - alert: HvEdgeNodeEvictingFast
        expr: increase(hv_edge_node_evicted_bytes_total[1d]) > 0.1 * hv_edge_node_quota_bytes
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The quota on {{ $labels.instance }} has evicted over a tenth of the store in a day."
      - alert: HvEdgeNodeDrained
        expr: hv_edge_node_drained == 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "The node on {{ $labels.instance }} has been drained for a day, and still runs."
      - alert: HvEdgeStockHasMovedOn
        expr: hv_edge_node_stock_peers{response_version="2"} > ignoring(response_version) hv_edge_node_stock_peers{response_version="1"}
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "Most stock peers of {{ $labels.instance }} use response version 2. See hv-edge doctor."
