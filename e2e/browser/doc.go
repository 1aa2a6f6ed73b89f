// Package browser tests the generated Envoy config from a web page in headless Chromium, which enforces CORS as a
// user's browser does. The tests have the build tag long. Run them with `make e2e-browser`.
package browser
