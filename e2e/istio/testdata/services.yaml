# With no kubelet there are no pods, so the two servers are known to Istio by their addresses.
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: server, namespace: istio-system}
spec:
  hosts: [server.mcp.internal]
  ports: [{number: 8000, name: http, protocol: HTTP}]
  resolution: STATIC
  endpoints: [{address: 127.0.0.1}]
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: ratelimit, namespace: istio-system}
spec:
  hosts: [ratelimit.mcp.svc.cluster.local]
  ports: [{number: 18080, targetPort: 8090, name: http, protocol: HTTP}]
  resolution: STATIC
  endpoints: [{address: 127.0.0.1}]
