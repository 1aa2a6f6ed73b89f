//go:build long

package envoygateway

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/e2e/harness"
	"github.com/mcplimit/mcplimit/e2e/kubetest"
)

const (
	systemNamespace = "envoy-gateway-system"
	envoyAdmin      = "http://127.0.0.1:19000"
	envoyStats      = "http://127.0.0.1:19001/stats/prometheus"
)

// deployment is what the tests read of the Deployment that Envoy Gateway writes.
type deployment struct {
	Metadata struct {
		Name       string
		Generation int
	}
	Spec struct {
		Replicas int
		Template struct {
			Spec struct {
				Containers []container
				Volumes    []struct {
					Name      string
					Secret    struct{ SecretName string }
					ConfigMap struct{ Name string }
				}
			}
		}
	}
}

type container struct {
	Image string
	Args  []string
	Env   []struct {
		Name, Value string
		ValueFrom   struct{ SecretKeyRef *struct{ Name, Key string } }
	}
	VolumeMounts []struct{ Name, MountPath string }
}

func (d deployment) envoy() container { return d.Spec.Template.Spec.Containers[0] }

// node replaces the kubelet and the Deployment controller. It runs one Envoy as the Deployment describes it, and
// replaces it when that changes.
type node struct {
	t   *testing.T
	pod atomic.Pointer[pod]
	// replacing is held while there is no pod. In a cluster the other replicas would serve.
	replacing sync.Locker
}

type pod struct {
	deployment
	*harness.Process
}

func startNode(t *testing.T, replacing sync.Locker) *node {
	n := &node{t: t, replacing: replacing}
	kubetest.Poller.WaitUntil(t, "the Deployment", func() bool {
		n.reconcile()
		return n.pod.Load() != nil
	})
	return n
}

// run reconciles the pod with the Deployment every second, until stop is called.
func (n *node) run() (stop func()) {
	stopped := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-stopped:
				return
			case <-time.After(time.Second):
				n.reconcile()
			}
		}
	})
	return func() {
		close(stopped)
		running.Wait()
	}
}

func (n *node) reconcile() {
	var list struct{ Items []deployment }
	getResource(&list, "deployments")
	if len(list.Items) == 0 {
		return
	}
	desired, old := list.Items[0], n.pod.Load()
	if old != nil && old.Metadata.Generation == desired.Metadata.Generation {
		return
	}
	n.replacing.Lock()
	defer n.replacing.Unlock()
	if old != nil {
		old.Stop()
	}
	n.pod.Store(&pod{desired, n.startEnvoy(desired)})
	if !kubetest.Poller.Poll(isReady) {
		n.t.Error("the new pod did not become ready")
		return
	}
	kubectl("patch", "deployment", desired.Metadata.Name, "--subresource=status", "--type=merge", "-p", fmt.Sprintf(
		`{"status": {"observedGeneration": %d, "replicas": %d, "updatedReplicas": %[2]d, "readyReplicas": %[2]d,
		  "availableReplicas": %[2]d}}`, desired.Metadata.Generation, desired.Spec.Replicas))
}

func isReady() bool {
	return strings.HasPrefix(kubetest.Get(envoyAdmin+"/ready"), "LIVE") && harness.IsListening(kubetest.ProxyAddress)
}

func (n *node) startEnvoy(d deployment) *harness.Process {
	dir := n.t.TempDir()
	for _, volume := range d.Spec.Template.Spec.Volumes {
		if name := volume.Secret.SecretName; name != "" {
			writeSecret(dir+"/"+volume.Name, name)
			continue
		}
		var configMap struct{ Data map[string]string }
		getResource(&configMap, "configmap", volume.ConfigMap.Name)
		for file, content := range configMap.Data {
			harness.Must(harness.WriteFile(dir+"/"+volume.Name, file, content))
		}
	}
	var script string
	for _, mount := range d.envoy().VolumeMounts {
		script += fmt.Sprintf("mount --bind %s %s\n", mount.Name, mount.MountPath)
	}

	podFields := map[string]string{"ENVOY_POD_NAME": d.Metadata.Name, "ENVOY_POD_NAMESPACE": systemNamespace}
	var env, expansions []string
	for _, variable := range d.envoy().Env {
		value := variable.Value + podFields[variable.Name]
		if from := variable.ValueFrom.SecretKeyRef; from != nil {
			value = string(getSecretData(from.Name)[from.Key])
		}
		env = append(env, variable.Name+"="+value)
		expansions = append(expansions, "$("+variable.Name+")", value)
	}
	argv := []string{"unshare", "--mount", "sh", "-ec", script + `exec "$@"`, "-", os.Getenv("ENVOY"),
		"--disable-hot-restart", "--file-flush-interval-msec", "100"}
	for _, argument := range d.envoy().Args {
		argv = append(argv, strings.NewReplacer(expansions...).Replace(argument))
	}
	return kubetest.Start(n.t, dir, env, argv...)
}

func getSecretData(name string) map[string][]byte {
	var secret struct{ Data map[string][]byte }
	getResource(&secret, "secret", name)
	return secret.Data
}

func writeSecret(dir, name string) {
	for file, content := range getSecretData(name) {
		harness.Must(harness.WriteFile(dir, file, string(content)))
	}
}

func getResource(object any, description ...string) {
	if err := json.Unmarshal(kubectl(append([]string{"get", "-o", "json"}, description...)...), object); err != nil {
		panic(err)
	}
}

// kubectl works in Envoy Gateway's namespace. It panics because it also runs outside the test's goroutine.
func kubectl(arguments ...string) []byte {
	args := append([]string{"kubectl", "-n", systemNamespace}, arguments...)
	return []byte(harness.Must(harness.Command{Args: args}.Output()))
}
