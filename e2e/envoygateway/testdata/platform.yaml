# A Gateway that is in use before the limiter comes. Nothing that it sets may be lost.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyProxy
metadata: {name: class}
spec:
  concurrency: 2
  provider:
    type: Kubernetes
    kubernetes:
      envoyDeployment:
        replicas: 3
        container:
          image: registry.example.test/envoy:hardened
          env: [{name: REGION, value: north}]
  telemetry:
    accessLog:
      settings:
        - format: {type: Text, text: "class-log %REQ(:PATH)%\n"}
          sinks: [{type: File, file: {path: /dev/stdout}}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: eg}
spec:
  controllerName: gateway.envoyproxy.io/gatewayclass-controller
  parametersRef: {group: gateway.envoyproxy.io, kind: EnvoyProxy, name: class, namespace: default}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: eg}
spec:
  gatewayClassName: eg
  listeners: [{name: http, protocol: HTTP, port: 10000}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata: {name: platform}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: eg}]
  timeout: {http: {requestTimeout: 3s}}
  rateLimit:
    local:
      rules:
        - clientSelectors: [{headers: [{name: x-trial, type: Distinct}]}]
          limit: {requests: 1, unit: Hour}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: ClientTrafficPolicy
metadata: {name: platform}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: eg}]
  timeout: {http: {streamIdleTimeout: 3s}}
  headers: {disableRateLimitHeaders: true}  # The tests read ours, which have the same names.
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyExtensionPolicy
metadata: {name: platform}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: eg}]
  lua:
    - type: Inline
      inline: function envoy_on_response(handle) handle:headers():add("x-platform", "stamped") end
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: Backend
metadata: {name: server}
spec:
  endpoints: [{fqdn: {hostname: server.example.test, port: 8000}}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  parentRefs: [{name: eg}]
  rules:
    - matches: [{path: {value: /shop}}]
      backendRefs: [{group: gateway.envoyproxy.io, kind: Backend, name: server}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: mcp}
spec:
  parentRefs: [{name: eg}]
  rules:
    - matches: [{path: {value: /mcp}}]
      backendRefs: [{group: gateway.envoyproxy.io, kind: Backend, name: server}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: keys}
spec:
  parentRefs: [{name: eg}]
  rules:
    - matches: [{path: {value: /keys}}]
      backendRefs: [{group: gateway.envoyproxy.io, kind: Backend, name: server}]
---
apiVersion: v1
kind: Secret
metadata: {name: keys}
stringData: {acme: key-of-acme, globex: key-of-globex, initech: key-of-initech}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata: {name: keys}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: keys}]
  apiKeyAuth:
    credentialRefs: [{name: keys}]
    extractFrom: [{headers: [x-api-key]}]
    forwardClientIDHeader: x-client-id
    sanitize: true
