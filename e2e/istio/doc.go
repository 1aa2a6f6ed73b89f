// Package istio tests the generated manifests on a real Istio: etcd, the API server, istiod, the
// agent and Envoy. It is a module of its own because Istio's dependencies are large. See run.sh.
package istio
