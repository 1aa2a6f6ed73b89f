// Package docs runs the commands of the README and the Envoy page as they are typed there, from a release archive.
// `make e2e-docs` runs it.
package docs
