module github.com/mcplimit/mcplimit/e2e/harness

go 1.27

require sigs.k8s.io/yaml v1.6.0

require go.yaml.in/yaml/v2 v2.4.2 // indirect
