package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
)

// The oldest and the newest Envoy that mcplimit is tested on.
const (
	OldestEnvoy = "1.36.2"
	NewestEnvoy = "1.40.2"
)

// EnvoyVersions lists both.
var EnvoyVersions = []string{OldestEnvoy, NewestEnvoy}

// kubetest/tools.sh reads this line.
const rlsVersion = "v1.4.1-0.20260122083618-3fb702589d36"

var envoyInstallers sync.Map // version to func() (string, error)

// InstallEnvoy returns $ENVOY if it is set. Otherwise it returns the path of version, which it downloads if necessary.
func InstallEnvoy(version string) (string, error) {
	if path := os.Getenv("ENVOY"); path != "" {
		return path, nil
	}
	install, _ := envoyInstallers.LoadOrStore(version,
		sync.OnceValues(NewCommand("go", "run", "./internal/build/getenvoy", version).Output))
	return install.(func() (string, error))()
}

// installOnce returns a function that calls install once, under a file lock: `go test` runs several packages at a time.
func installOnce(install func() (path string, _ error)) func() (string, error) {
	return sync.OnceValues(func() (string, error) {
		if err := os.MkdirAll(Path(".tools"), 0o755); err != nil {
			return "", err
		}
		lock, err := os.Create(Path(".tools", "install.lock"))
		if err != nil {
			return "", err
		}
		defer lock.Close()
		if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
			return "", err
		}
		return install()
	})
}

var buildMCPServer = installOnce(func() (string, error) {
	path := Path(".tools", "mcpserver")
	_, err := NewCommand("go", "-C", "e2e", "build", "-buildvcs=false", "-o", path, "./cmd/mcpserver").Output()
	return path, err
})

var installRLS = installOnce(func() (string, error) {
	dir := Path(".tools", "ratelimit-"+rlsVersion)
	path := filepath.Join(dir, "service_cmd")
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	install := NewCommand("go", "install", "github.com/envoyproxy/ratelimit/src/service_cmd@"+rlsVersion)
	install.Env = []string{"GOBIN=" + dir}
	_, err := install.Output()
	return path, err
})

var installRedis = installOnce(func() (string, error) {
	if path, err := exec.LookPath("redis-server"); err == nil {
		return path, nil
	}
	return NewCommand("bash", "e2e/harness/get-redis.sh", Path(".tools", "redis")).Output()
})
