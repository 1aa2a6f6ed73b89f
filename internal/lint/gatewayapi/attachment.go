package gatewayapi

import (
	"cmp"
	"slices"
)

// Resources is the set of resources in one file.
type Resources []*Resource

// FilterByKind returns the resources of one kind.
func (rs Resources) FilterByKind(kind string) Resources {
	return slices.DeleteFunc(slices.Clone(rs), func(r *Resource) bool { return r.Kind != kind })
}

// find returns nil for a resource that is not in the set.
func (rs Resources) find(reference Reference) *Resource {
	for _, r := range rs {
		if r.Reference().SameResource(reference) {
			return r
		}
	}
	return nil
}

// FindSameName returns the resource of the given kind that has the name of r, or nil.
func (rs Resources) FindSameName(r *Resource, kind string) *Resource {
	reference := r.Reference()
	reference.Kind = kind
	return rs.find(reference)
}

// ListTargets returns what a policy attaches to, by name or by label.
func (rs Resources) ListTargets(policyResource *Resource) []Reference {
	targets := slices.Clone(policyResource.Spec.TargetRefs)
	if policyResource.Spec.TargetRef != nil {
		targets = append(targets, *policyResource.Spec.TargetRef)
	}
	for i := range targets {
		targets[i].Namespace = policyResource.Metadata.Namespace
	}
	for _, selector := range policyResource.Spec.TargetSelectors {
		for _, r := range rs {
			if selector.Selects(policyResource.Metadata.Namespace, r) {
				targets = append(targets, r.Reference())
			}
		}
	}
	return targets
}

// listParents returns the Gateways or listeners that a route is on.
func (rs Resources) listParents(target Reference) (parents []Reference) {
	route := rs.find(target)
	if route == nil {
		return nil
	}
	for _, parent := range route.Spec.ParentRefs {
		parent.Kind = cmp.Or(parent.Kind, "Gateway")
		parent.Namespace = cmp.Or(parent.Namespace, route.Metadata.Namespace)
		parents = append(parents, parent)
	}
	return parents
}

// IsWithin reports whether one target is a part of another: a section of it, or a route on it.
func (rs Resources) IsWithin(inner, outer Reference) bool {
	if inner.SameResource(outer) {
		return inner.SectionName != "" && outer.SectionName == ""
	}
	return slices.ContainsFunc(rs.listParents(inner), func(parent Reference) bool {
		sameListener := parent.SectionName == outer.SectionName || parent.SectionName == "" || outer.SectionName == ""
		return parent.SameResource(outer) && sameListener
	})
}

// FindClosestSecurityPolicy returns the SecurityPolicy on target, or else the one on its Gateway, or else nil.
func (rs Resources) FindClosestSecurityPolicy(target Reference) (closest *Resource) {
	for _, security := range rs.FilterByKind("SecurityPolicy") {
		for _, secured := range rs.ListTargets(security) {
			if secured.SameResource(target) && secured.SectionName == target.SectionName {
				return security
			}
			if rs.IsWithin(target, secured) {
				closest = security
			}
		}
	}
	return closest
}

// ListSecurityPolicies returns the SecurityPolicies that apply to any part of target.
func (rs Resources) ListSecurityPolicies(target Reference) Resources {
	closest := rs.FindClosestSecurityPolicy(target)
	isPart := func(secured Reference) bool { return rs.IsWithin(secured, target) }
	return slices.DeleteFunc(rs.FilterByKind("SecurityPolicy"), func(security *Resource) bool {
		return security != closest && !slices.ContainsFunc(rs.ListTargets(security), isPart)
	})
}

// FindClassProxy returns the EnvoyProxy of the GatewayClass that serves a Gateway or route, or nil.
func (rs Resources) FindClassProxy(target Reference) *Resource {
	for _, reference := range append(rs.listParents(target), target) {
		gateway := rs.find(reference)
		if gateway == nil {
			continue
		}
		class := rs.find(Reference{Kind: "GatewayClass", Name: gateway.Spec.GatewayClassName})
		if class != nil {
			return rs.find(class.Spec.ParametersRef)
		}
	}
	return nil
}
