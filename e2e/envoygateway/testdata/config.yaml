apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyGateway
gateway: {controllerName: gateway.envoyproxy.io/gatewayclass-controller}
provider:
  type: Kubernetes
  kubernetes:
    leaderElection: {disable: true}
    proxyTopologyInjector: {disabled: true}
extensionApis: {enableBackend: true, enableEnvoyPatchPolicy: true, enableLua: true}
# Envoy, which shares this network, takes the default ports of these two.
admin: {address: {host: 127.0.0.1, port: 19010}}
telemetry: {metrics: {prometheus: {disable: true}}}
