package lint

import (
	"slices"

	"github.com/mcplimit/mcplimit/internal/lint/gatewayapi"
)

// checkEnvoyGateway reports resources that override the generated ones, or that the generated ones override.
func (l *hostLinter) checkEnvoyGateway(instance Instance) {
	if instance.Host == nil || instance.Host.Resource == nil {
		return
	}
	extension, resources := instance.Host.Resource, instance.Host.Resources
	// The generator gives all its resources one name.
	for _, kind := range []string{extension.Kind, "BackendTrafficPolicy", "ClientTrafficPolicy"} {
		if ours := resources.FindSameName(extension, kind); ours != nil {
			l.checkSharedTargets(resources, ours)
		}
	}
	for _, other := range resources.FilterByKind(extension.Kind) {
		if other != extension {
			l.checkExtensionOverride(resources, extension, other)
		}
	}
	for _, target := range resources.ListTargets(extension) {
		l.checkAuthentication(instance, target, resources)
	}
	if proxy := resources.FindSameName(extension, "EnvoyProxy"); proxy != nil {
		for _, target := range resources.ListTargets(extension) {
			l.checkClassProxy(proxy, resources.FindClassProxy(target))
		}
	}
}

func (l *hostLinter) checkSharedTargets(resources gatewayapi.Resources, ours *gatewayapi.Resource) {
	for _, other := range resources.FilterByKind(ours.Kind) {
		for _, target := range resources.ListTargets(other) {
			same := func(t gatewayapi.Reference) bool {
				return t.SameResource(target) && t.SectionName == target.SectionName
			}
			if other != ours && slices.ContainsFunc(resources.ListTargets(ours), same) {
				l.addWarning(GatewayConflict,
					"%s %s and %s both target %s, and only the older one takes effect. Merge them into one.",
					ours.Kind, other.FullName(), ours.FullName(), target)
			}
		}
	}
}

// checkExtensionOverride follows Envoy Gateway's rule: the policy with the narrower target replaces the other, and
// with a mergeType it replaces only the lists that it has.
func (l *hostLinter) checkExtensionOverride(resources gatewayapi.Resources, ours, other *gatewayapi.Resource) {
	keepsWasm := other.Spec.MergeType != "" && len(other.Spec.Wasm) == 0
	for _, ourTarget := range resources.ListTargets(ours) {
		for _, target := range resources.ListTargets(other) {
			// A policy merges only with a Gateway's, never with a route's.
			if resources.IsWithin(target, ourTarget) && (!keepsWasm || ourTarget.Kind != "Gateway") {
				l.addWarning(GatewayConflict,
					"%s %s switches the limiter off on %s, since its target is narrower than that of %s.",
					other.Kind, other.FullName(), target, ours.FullName())
			}
			if resources.IsWithin(ourTarget, target) && (ours.Spec.MergeType == "" || len(other.Spec.Wasm) > 0) {
				l.addWarning(GatewayConflict,
					"%s switches off extensions of %s %s on %s. To keep them, list them in ours.",
					ours.FullName(), other.Kind, other.FullName(), ourTarget)
			}
		}
	}
}

// checkAuthentication reports callers that a SecurityPolicy authenticates and the limiter cannot distinguish.
func (l *hostLinter) checkAuthentication(
	instance Instance, target gatewayapi.Reference, resources gatewayapi.Resources,
) {
	security := resources.ListSecurityPolicies(target)
	headers := listTrustedHeaders(instance.Identities...)
	for _, other := range security {
		for _, provider := range other.Spec.JWT.Providers {
			if !slices.Contains(instance.JWTKeys, provider.Name) {
				l.addWarning(JWTKeyMismatch,
					"Users of the JWT provider %q in SecurityPolicy %s are counted per token. "+
						"Give --jwt-provider %[1]s.", provider.Name, other.FullName())
			}
		}
		keys := other.Spec.APIKeyAuth
		if keys != nil && keys.Sanitize && !slices.Contains(headers, other.ClientIDHeader()) {
			l.addWarning(SharedKeys,
				"SecurityPolicy %s removes API keys before the limiter runs, so keys share a budget. "+
					"Give it a forwardClientIDHeader, and name that in --client-id-header.", other.FullName())
		}
	}
	for _, setter := range resources.FilterByKind("SecurityPolicy") {
		header := setter.ClientIDHeader()
		lacksHeader := func(other *gatewayapi.Resource) bool { return other.ClientIDHeader() != header }
		covered := resources.FindClosestSecurityPolicy(target) != nil && !slices.ContainsFunc(security, lacksHeader)
		if slices.Contains(headers, header) && !covered {
			l.addWarning(TrustedHeader,
				"The policy trusts the header %s, which apiKeyAuth does not set on all of %s. "+
					"There a client chooses who it is.", header, target)
		}
	}
}

// checkClassProxy reports the two settings that Envoy Gateway replaces when it merges EnvoyProxies.
func (l *hostLinter) checkClassProxy(ours, class *gatewayapi.Resource) {
	if class == nil || class == ours {
		return
	}
	const replaces = "Once the Gateway names it, EnvoyProxy %s replaces the %s of EnvoyProxy %s. " +
		"Generate with --patch-listener and without --proxy-telemetry, or copy ours into the class's."
	if ours.Spec.Bootstrap != nil && class.Spec.Bootstrap != nil {
		l.addWarning(GatewayConflict, replaces, ours.FullName(), "bootstrap", class.FullName())
	}
	if ours.Spec.Telemetry.AccessLog != nil && class.Spec.Telemetry.AccessLog != nil {
		l.addWarning(GatewayConflict, replaces, ours.FullName(), "access log", class.FullName())
	}
}
