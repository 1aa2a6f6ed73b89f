//go:build long

package istio

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/mcplimit/mcplimit/e2e/harness"
	"github.com/mcplimit/mcplimit/e2e/kubetest"
)

// authority issues the mesh's certificates, all for one key.
type authority struct {
	key  *rsa.PrivateKey
	root *x509.Certificate
}

func newAuthority() *authority {
	a := &authority{key: harness.Must(rsa.GenerateKey(rand.Reader, 2048))}
	a.root = &x509.Certificate{
		Subject:               pkix.Name{CommonName: "test mesh"},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	}
	a.root = harness.Must(x509.ParseCertificate(a.sign(a.root)))
	return a
}

func (a *authority) sign(certificate *x509.Certificate) []byte {
	certificate.NotBefore = time.Now().Add(-time.Hour)
	certificate.NotAfter = time.Now().Add(time.Hour)
	return harness.Must(x509.CreateCertificate(rand.Reader, certificate, a.root, &a.key.PublicKey, a.key))
}

func (a *authority) issue(account string) []byte {
	return a.sign(&x509.Certificate{
		URIs:        []*url.URL{{Scheme: "spiffe", Host: "cluster.local", Path: "/ns/waypoint/sa/" + account}},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	})
}

// install puts a certificate where an agent that runs in the directory finds it.
func (a *authority) install(dir string) {
	dir += "/var/run/secrets/workload-spiffe-credentials"
	harness.Must(harness.WriteFile(dir, "root-cert.pem", kubetest.EncodeCertificatePEM(a.root.Raw)))
	harness.Must(harness.WriteFile(dir, "cert-chain.pem", kubetest.EncodeCertificatePEM(a.issue("waypoint"))))
	harness.Must(harness.WriteFile(dir, "key.pem", kubetest.EncodeKeyPEM(a.key)))
}

// newCaller reaches the Service of testdata/waypoint.yaml as ztunnel would for a service account: by an HTTP/2
// CONNECT to the waypoint, over mTLS.
func (a *authority) newCaller(address, account string) kubetest.Caller {
	const waypoint, service = "127.0.0.1:15008", "10.96.0.80:8000"
	config := &tls.Config{
		RootCAs:      x509.NewCertPool(),
		Certificates: []tls.Certificate{{Certificate: [][]byte{a.issue(account)}, PrivateKey: a.key}},
	}
	config.RootCAs.AddCert(a.root)
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(address)}}
	return kubetest.Caller{Dial: func() (net.Conn, error) {
		transport := &http.Transport{
			TLSClientConfig:   config.Clone(),
			DialContext:       dialer.DialContext,
			ForceAttemptHTTP2: true,
			DisableKeepAlives: true,
		}
		clientEnd, tunnelEnd := net.Pipe()
		request := harness.Must(http.NewRequest(http.MethodConnect, "https://"+waypoint, io.NopCloser(tunnelEnd)))
		request.Host = service
		response, err := transport.RoundTrip(request) //nolint:bodyclose // The goroutine below closes it.
		if err != nil {
			return nil, err
		}
		if response.StatusCode != http.StatusOK {
			tunnelEnd.Close() // closing the response waits for the request's body to end
			response.Body.Close()
			return nil, fmt.Errorf("the waypoint responded to CONNECT with %s", response.Status)
		}
		go func() {
			_, _ = io.Copy(tunnelEnd, response.Body) // the caller notices a response that is cut short
			tunnelEnd.Close()
			response.Body.Close()
		}()
		return clientEnd, nil
	}}
}
