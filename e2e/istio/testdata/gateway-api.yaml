apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  gatewayClassName: istio
  listeners: [{name: http, port: 10000, protocol: HTTP}]
---
# Istio would write this one, along with a Deployment.
apiVersion: v1
kind: Service
metadata: {name: edge-istio}
spec:
  selector: {gateway.networking.k8s.io/gateway-name: edge}
  ports: [{name: http, port: 10000}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: mcp}
spec:
  parentRefs: [{name: edge}]
  rules:
    - backendRefs: [{group: networking.istio.io, kind: Hostname, name: server.mcp.internal, port: 8000}]
