// Package push publishes the module as an OCI image.
package push

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/mcplimit/mcplimit/internal/cli/cmdline"
)

// ParseTag parses an image reference, with or without the prefix oci://. An invalid one is a cmdline.UsageError.
func ParseTag(reference string, options ...name.Option) (name.Tag, error) {
	tag, err := name.NewTag(strings.TrimPrefix(reference, "oci://"), options...)
	if err != nil {
		return tag, cmdline.UsageErrorf("%q is not a reference such as ghcr.io/acme/mcplimit:1.0: %v", reference, err)
	}
	return tag, nil
}

// PublishModule pushes module to tag with the credentials of `docker login`. It returns the reference by digest.
func PublishModule(ctx context.Context, tag name.Tag, module []byte) (string, error) {
	image, err := buildImage(module)
	if err != nil {
		return "", err
	}
	auth := remote.WithAuthFromKeychain(authn.DefaultKeychain)
	if err := remote.Write(tag, image, remote.WithContext(ctx), auth); err != nil {
		return "", fmt.Errorf("pushing %s: %w", tag, err)
	}
	digest, err := image.Digest()
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("oci://%s@%s", tag.Repository.Name(), digest), nil
}

// buildImage makes the image that Istio calls "compat": one gzipped tar that holds plugin.wasm.
// It has no timestamps, so one module always gives one digest.
func buildImage(module []byte) (v1.Image, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	err := w.WriteHeader(&tar.Header{Name: "plugin.wasm", Mode: 0o644, Size: int64(len(module))})
	if err == nil {
		_, err = w.Write(module)
	}
	if err := errors.Join(err, w.Close()); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive.Bytes())), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	config := &v1.ConfigFile{OS: "linux", Architecture: "amd64", RootFS: v1.RootFS{Type: "layers"}}
	if base, err = mutate.ConfigFile(base, config); err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}
