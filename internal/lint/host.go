package lint

import (
	"slices"

	"github.com/mcplimit/mcplimit/internal/lint/gatewayapi"
	"github.com/mcplimit/mcplimit/policy"
)

// Host is the proxy config that holds a policy.
type Host struct {
	Kind           string // WasmPlugin, TrafficExtension, EnvoyExtensionPolicy or "Envoy filter"
	Name           string
	Phase          string   // Istio's
	CanHoldHeaders bool     // allow_on_headers_stop_iteration is set
	Env            []string // the variables that reach the Wasm VM
	AuthFilter     bool     // the same file sets up authentication

	Resource  *gatewayapi.Resource // the EnvoyExtensionPolicy, if that is the kind
	Resources gatewayapi.Resources // all of the Gateway API and Envoy Gateway in the same file
}

// IsIstio reports whether Istio runs the policy.
func (h *Host) IsIstio() bool { return h.Kind == "WasmPlugin" || h.Kind == "TrafficExtension" }

// hostLinter checks the proxy config around each instance of a policy.
type hostLinter struct {
	*diagnosticList
	instances []Instance
}

func (l *hostLinter) checkInstances() {
	for _, instance := range l.instances {
		l.checkStage(instance)
		l.checkIstio(instance)
		l.checkEnvoyGateway(instance)
	}
}

// checkStage reports an instance that runs one stage when no instance runs the other.
func (l *hostLinter) checkStage(instance Instance) {
	other := map[policy.Stage]policy.Stage{
		policy.StageBeforeAuth: policy.StageAfterAuth,
		policy.StageAfterAuth:  policy.StageBeforeAuth,
	}[instance.Stage]
	if other != "" && !slices.ContainsFunc(l.instances, func(s Instance) bool { return s.Stage == other }) {
		l.addWarning(StageMismatch, "Stage %s runs only some of the buckets, "+
			"and no instance here runs the same policy in stage %s.", instance.Stage, other)
	}
}

// checkIstio reports a phase that does not fit the stage, and a jwt_key that Istio does not use.
func (l *hostLinter) checkIstio(instance Instance) {
	host := instance.Host
	if host == nil || !host.IsIstio() {
		return
	}
	switch beforeAuth := host.Phase == "AUTHN"; {
	case beforeAuth && instance.Stage != policy.StageBeforeAuth:
		l.addWarning(StageMismatch,
			"%s is in phase AUTHN, ahead of authentication, so it never sees a token's claims.", host.Name)
	case !beforeAuth && instance.Stage == policy.StageBeforeAuth:
		l.addWarning(StageMismatch,
			"%s is not in phase AUTHN, so it does not count the attempts that authentication rejects.", host.Name)
	}
	if !slices.Contains(instance.JWTKeys, policy.DefaultJWTKey) {
		l.addWarning(JWTKeyMismatch,
			"Istio puts a token's claims under `payload`, so with jwt_key %q they are never found.",
			instance.JWTKeys[0])
	}
}
