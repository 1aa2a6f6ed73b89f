apiVersion: networking.istio.io/v1
kind: Sidecar
metadata: {name: mcp}
spec:
  workloadSelector: {labels: {app: mcp}}
  ingress:
    - port: {number: 10000, name: http, protocol: HTTP}
      bind: 127.0.0.1
      captureMode: NONE
      defaultEndpoint: 127.0.0.1:8000
  egress:
    - hosts: [istio-system/ratelimit.mcp.svc.cluster.local]
---
# The test's callers speak plain HTTP.
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata: {name: mcp}
spec:
  mtls: {mode: DISABLE}
