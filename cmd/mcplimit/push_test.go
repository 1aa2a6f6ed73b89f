package main

import (
	"archive/tar"
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

func TestPush_DockerCredentials(t *testing.T) {
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "me" || password != "pw" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		images.ServeHTTP(w, r)
	}))
	defer server.Close()
	host, dir := server.Listener.Addr().String(), t.TempDir()
	t.Setenv("DOCKER_CONFIG", dir)
	module, file := "\x00asm\x01\x00\x00\x00", filepath.Join(dir, "m.wasm")
	writeFile(t, file, module)

	writeFile(t, filepath.Join(dir, "config.json"), "{}")
	if got := runCommand(t, "", "push "+host+"/mcplimit:1 --module", file); got.code != exitFailure || !got.contains("401") {
		t.Errorf("without a login: %+v", got)
	}
	writeFile(t, filepath.Join(dir, "config.json"), fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, host, base64.StdEncoding.EncodeToString([]byte("me:pw"))))
	got := runCommand(t, "", "push "+host+"/mcplimit:1 --module", file)
	if again := runCommand(t, "", "push oci://"+host+"/mcplimit:2 --module", file); got.code != 0 || again != got {
		t.Fatalf("got %+v, then %+v", got, again)
	}

	digest := must(name.NewDigest(strings.TrimPrefix(strings.TrimSpace(got.stdout), "oci://")))
	layers := must(must(remote.Image(digest, remote.WithAuthFromKeychain(authn.DefaultKeychain))).Layers())
	content := must(layers[0].Uncompressed())
	defer content.Close()
	archive := tar.NewReader(content)
	if must(layers[0].MediaType()) != types.OCILayer || must(archive.Next()).Name != "plugin.wasm" || !bytes.Equal(must(io.ReadAll(archive)), []byte(module)) {
		t.Error("the image is not a gzipped tar that holds plugin.wasm")
	}
}
