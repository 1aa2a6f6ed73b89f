// Package harness is what the end-to-end tests and the benchmark share: a poll loop, an HTTP client, a command
// runner, and the real programs around mcplimit, which are Envoy, an MCP server, Redis and the rate limit service.
// Every program listens on a free loopback port.
//
// Functions that start programs return errors, so that the benchmark can use them too. Tests wrap them in
// [StopOnCleanup].
//
// It is a module of its own so that the tests of Istio and Envoy Gateway can import it without the dependencies of
// the other tests. It must require only modules that both of those already have, at no later version.
package harness
