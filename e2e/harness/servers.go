package harness

import (
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
)

// A Server is a program with one address.
type Server struct {
	*Process
	Addr string // host:port
}

// addressLine matches "listening 127.0.0.1:80" and "Listening on http://127.0.0.1:80/mcp", once the port is complete.
var addressLine = regexp.MustCompile(`[Ll]istening (?:on http://)?([\d.]+:\d+)\D`)

// StartServer starts a program that prints its address when it listens, and waits for that line.
func StartServer(program Program) (server *Server, err error) {
	server = &Server{}
	program.IsReady = func(p *Process) bool {
		for _, match := range addressLine.FindAllStringSubmatch(p.Log(), -1) {
			server.Addr = match[1]
		}
		return server.Addr != ""
	}
	server.Process, err = StartProgram(program)
	return server, err
}

// StartRunCommand starts `mcplimit run` with args, on a free port.
func StartRunCommand(args ...string) (*Server, error) {
	args = append([]string{CommandPath(), "run", "--listen", "127.0.0.1:0"}, args...)
	return StartServer(Program{Args: args, StopSignal: os.Interrupt})
}

// StartMCPServer builds and starts cmd/mcpserver with flags.
func StartMCPServer(flags ...string) (*Server, error) {
	binary, err := buildMCPServer()
	if err != nil {
		return nil, err
	}
	return StartServer(Program{Args: append([]string{binary, "-listen", "127.0.0.1:0"}, flags...)})
}

// Redis is a redis-server.
type Redis struct{ Server }

// StartRedis starts a Redis without persistence, unless flags enable it:
// with "--appendonly", "yes" its counts survive Kill.
func StartRedis(flags ...string) (*Redis, error) {
	binary, err := installRedis()
	if err != nil {
		return nil, err
	}
	ports, err := FindFreePorts(1)
	if err != nil {
		return nil, err
	}
	redis := &Redis{Server{Addr: "127.0.0.1:" + ports[0]}}
	redis.Process, err = StartProgram(Program{
		Args: append([]string{binary, "--bind", "127.0.0.1", "--port", ports[0], "--save", ""}, flags...),
		IsReady: func(*Process) bool {
			response, _ := redis.Do("PING")
			return strings.HasPrefix(response, "+PONG")
		},
	})
	return redis, err
}

// Do sends one inline command, such as "KEYS *", and returns the raw response.
func (r *Redis) Do(command string) (string, error) {
	conn, err := net.Dial("tcp", r.Addr)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer time.AfterFunc(startTimeout, func() { conn.Close() }).Stop()
	fmt.Fprintf(conn, "%s\r\nQUIT\r\n", command)
	response, err := io.ReadAll(conn)
	return strings.TrimSuffix(string(response), "+OK\r\n"), err
}

// RLS is the rate limit service, envoyproxy/ratelimit. Its Addr is the HTTP port, which the module calls.
type RLS struct {
	Server
	GRPCAddr string // for Envoy's own ratelimit filter
}

// StartRLS installs the rate limit service if necessary and starts it, with one YAML config for each domain.
func StartRLS(redis *Redis, configs ...string) (*RLS, error) {
	binary, err := installRLS()
	if err != nil {
		return nil, err
	}
	ports, err := FindFreePorts(3)
	if err != nil {
		return nil, err
	}
	files := map[string]string{}
	for i, config := range configs {
		files[fmt.Sprintf("ratelimit/config/%d.yaml", i)] = config
	}
	rls := &RLS{Server{Addr: "127.0.0.1:" + ports[0]}, "127.0.0.1:" + ports[1]}
	rls.Process, err = StartProgram(Program{
		Args:  []string{binary},
		Files: files,
		Env: []string{
			"HOST=127.0.0.1", "PORT=" + ports[0],
			"GRPC_HOST=127.0.0.1", "GRPC_PORT=" + ports[1],
			"DEBUG_HOST=127.0.0.1", "DEBUG_PORT=" + ports[2],
			"USE_STATSD=false", "DISABLE_STATS=true",
			"REDIS_SOCKET_TYPE=tcp", "REDIS_URL=" + redis.Addr,
			"RUNTIME_ROOT=.", "RUNTIME_SUBDIRECTORY=ratelimit", "RUNTIME_WATCH_ROOT=false",
		},
		IsReady: func(*Process) bool {
			_, err := Get("http://" + rls.Addr + "/healthcheck")
			return err == nil
		},
	})
	return rls, err
}

// StartRedisAndRLS starts a Redis with redisFlags, and a rate limit service with the config that
// `mcplimit generate ratelimit` prints. Both stop when the test ends.
func StartRedisAndRLS(t testing.TB, redisFlags ...string) (*Redis, *RLS) {
	t.Helper()
	redis := StopOnCleanup(StartRedis(redisFlags...))(t)
	return redis, StopOnCleanup(StartRLS(redis, RunCommand(t, "generate", "ratelimit")))(t)
}
