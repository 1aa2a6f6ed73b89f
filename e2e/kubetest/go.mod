module github.com/mcplimit/mcplimit/e2e/kubetest

go 1.27

require (
	github.com/google/go-containerregistry v0.22.1
	github.com/mcplimit/mcplimit/e2e/harness v0.0.0
)

require (
	go.yaml.in/yaml/v2 v2.4.2 // indirect
	sigs.k8s.io/yaml v1.6.0 // indirect
)

replace github.com/mcplimit/mcplimit/e2e/harness => ../harness
