apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: mcp}
spec:
  selector: {app: mcp}
  servers:
    - {port: {number: 10000, name: http, protocol: HTTP}, bind: 127.0.0.1, hosts: ["./*"]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: mcp}
spec:
  hosts: ["*"]
  gateways: [mcp]
  http: [{route: [{destination: {host: server.mcp.internal}}]}]
