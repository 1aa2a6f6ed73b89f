// Package envoygateway follows docs/guides/envoy-gateway.md on a real Envoy Gateway: etcd, the API server, its control
// plane and Envoy. It is a module of its own because Envoy Gateway's dependencies are large. See run.sh.
package envoygateway
