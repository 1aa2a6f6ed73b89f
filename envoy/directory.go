package envoy

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// A ConfigDirectory holds a bootstrap and its filters. Envoy reads each filter from a separate file, and reloads only
// that filter when the file is replaced, so open streams and counters are preserved. It reloads the TLS certificate in
// the same way.
type ConfigDirectory struct {
	Bootstrap string // the path for Envoy's --config-path
	Version   string // the version_info in Envoy's config dump once the policy is active
	Notes     []string

	dir       string
	bootstrap string
	files     []file
}

type file struct{ path, content string }

// ErrNeedsRestart means that the directory has a different bootstrap, which Envoy reads only at startup.
var ErrNeedsRestart = errors.New("the bootstrap has changed")

// NewConfigDirectory generates the config for dir, without writing it. If module is not nil, it is included in the
// directory and replaces o.Module.
func NewConfigDirectory(source []byte, o Options, dir string, module []byte) (*ConfigDirectory, error) {
	f := &ConfigDirectory{
		Bootstrap: filepath.Join(dir, "envoy.yaml"),
		Version:   fmt.Sprintf("%x", sha256.Sum256(source)),
		dir:       dir,
	}
	if module != nil {
		o.Module = filepath.Join(dir, "mcplimit.wasm")
		f.files = append(f.files, file{o.Module, string(module)})
	}
	b, err := newBootstrap(source, o)
	if err != nil {
		return nil, err
	}
	for i := range b.Filters {
		filter := &b.Filters[i]
		filter.File = filepath.Join(dir, filter.Name+".yaml")
		filter.Dir, filter.Version = dir, f.Version
		if err := f.add(filter.File, "discovered_filter", filter); err != nil {
			return nil, err
		}
	}
	if o.TLSCert != "" {
		b.TLSCert, b.TLSKey = withDirectoryPrefix(o.TLSCert), withDirectoryPrefix(o.TLSKey)
		b.CertificateFile = withDirectoryPrefix(filepath.Join(dir, "certificate.yaml"))
		if err := f.add(b.CertificateFile, "discovered_certificate", b); err != nil {
			return nil, err
		}
	}
	f.Notes = b.allNotes()
	f.bootstrap, err = render("bootstrap", b)
	return f, err
}

func (f *ConfigDirectory) add(path, template string, data any) error {
	content, err := render(template, data)
	f.files = append(f.files, file{path, content})
	return err
}

// withDirectoryPrefix prefixes a bare file name with ./, because Envoy cannot watch a path without a directory.
func withDirectoryPrefix(path string) string {
	if strings.Contains(path, "/") {
		return path
	}
	return "./" + path
}

// Write writes the files. If it returns ErrNeedsRestart it has changed nothing, because the new filters might need
// a cluster or an auth filter that the running Envoy lacks.
func (f *ConfigDirectory) Write() error {
	existing, err := os.ReadFile(f.Bootstrap)
	switch {
	case err == nil && string(existing) != f.bootstrap:
		return ErrNeedsRestart
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if err := os.MkdirAll(f.dir, 0o755); err != nil {
		return err
	}
	for _, file := range f.files {
		if err := file.replace(); err != nil {
			return err
		}
	}
	return file{f.Bootstrap, f.bootstrap}.replace()
}

// replace writes a temporary file and renames it to f.path, because Envoy does not detect an in-place write.
func (f file) replace() error {
	if err := os.WriteFile(f.path+".new", []byte(f.content), 0o644); err != nil {
		return err
	}
	return os.Rename(f.path+".new", f.path)
}
