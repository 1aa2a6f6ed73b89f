package kubetest

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// StartKubernetes starts etcd and the API server, and points kubectl at them.
func StartKubernetes(t *testing.T) {
	if os.Getenv("KUBETEST_ISOLATED") == "" {
		t.Fatal("run these tests with their make target, which gives them a private network")
	}
	dir := t.TempDir()
	Start(t, dir, nil, "etcd", "--data-dir", "/var/lib/etcd",
		"--listen-client-urls", "http://127.0.0.1:2379", "--advertise-client-urls", "http://127.0.0.1:2379")
	accountKey := harness.Must(harness.WriteFile(dir, "account.pem", EncodeKeyPEM(harness.Must(rsa.GenerateKey(rand.Reader, 2048)))))
	token := rand.Text()
	Start(t, dir, nil, "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--cert-dir", dir,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
		"--service-cluster-ip-range=10.96.0.0/24",
		"--token-auth-file", harness.Must(harness.WriteFile(dir, "tokens.csv", token+",admin,1,system:masters")),
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file", accountKey, "--service-account-signing-key-file", accountKey)
	t.Setenv("KUBECACHEDIR", filepath.Join(dir, "cache"))
	t.Setenv("KUBECONFIG", harness.Must(harness.WriteFile(dir, "kubeconfig", fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: test,
  clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", certificate-authority: apiserver.crt}}],
  users: [{name: test, user: {token: %q}}], contexts: [{name: test, context: {cluster: test, user: test}}]}`, token))))
	Poller.WaitUntil(t, "the API server", func() bool {
		_, err := harness.NewCommand("kubectl", "get", "--raw=/readyz").Output()
		return err == nil
	})
}

// InstallCRDs creates the CRDs in some files or directories.
func InstallCRDs(t *testing.T, paths ...string) {
	harness.Command{Args: []string{"kubectl", "create", "-f", strings.Join(paths, ",")}}.Run(t)
	Kubectl(t, "", "wait --for=condition=Established --timeout=90s crd --all")
}

// Kubectl runs kubectl with input as its standard input. arguments is split at white space.
func Kubectl(t *testing.T, input, arguments string) string {
	t.Helper()
	return harness.Command{Args: strings.Fields("kubectl " + arguments), Stdin: input}.Run(t)
}

// EncodeKeyPEM encodes a private key.
func EncodeKeyPEM(key *rsa.PrivateKey) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}))
}

// EncodeCertificatePEM encodes a certificate.
func EncodeCertificatePEM(der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}
