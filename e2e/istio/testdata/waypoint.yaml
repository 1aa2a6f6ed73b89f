apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: waypoint}
spec:
  gatewayClassName: istio-waypoint
  listeners: [{name: mesh, port: 15008, protocol: HBONE}]
---
# Istio would write this one, along with a Deployment.
apiVersion: v1
kind: Service
metadata: {name: waypoint}
spec:
  selector: {gateway.networking.k8s.io/gateway-name: waypoint}
  ports: [{name: mesh, port: 15008, appProtocol: hbone}]
---
# The Gateway is not ready until its Service has a pod. Nothing connects to this address.
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: waypoint
  labels: {kubernetes.io/service-name: waypoint}
addressType: IPv4
endpoints: [{addresses: [10.0.0.1]}]
ports: [{name: mesh, port: 15008}]
---
apiVersion: v1
kind: Service
metadata:
  name: mcp
  labels: {istio.io/use-waypoint: waypoint}
spec:
  clusterIP: 10.96.0.80
  selector: {app: server}
  ports: [{name: http, port: 8000}]
---
apiVersion: networking.istio.io/v1
kind: WorkloadEntry
metadata: {name: server}
spec:
  address: 127.0.0.1
  labels: {app: server}
---
# Stock Envoy lacks the two filters that name peers for Istio's own metrics.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata: {name: stock-envoy}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: waypoint}]
  configPatches:
    - applyTo: HTTP_FILTER
      match:
        listener:
          filterChain:
            filter:
              name: envoy.filters.network.http_connection_manager
              subFilter: {name: waypoint_downstream_peer_metadata}
      patch: {operation: REMOVE}
    - applyTo: HTTP_FILTER
      match:
        listener:
          filterChain:
            filter:
              name: envoy.filters.network.http_connection_manager
              subFilter: {name: waypoint_upstream_peer_metadata}
      patch: {operation: REMOVE}
