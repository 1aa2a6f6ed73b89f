package policy

// Property is the path of an Envoy request attribute, as proxy_get_property takes it.
type Property []string

var (
	// AddressProperty is the client's address and port.
	AddressProperty = Property{"source", "address"}

	// peerProperty is the URI in the client's mTLS certificate. An Istio waypoint terminates mTLS on a different
	// listener from the filter's, and forwards the URI in istioPeerProperty.
	peerProperty      = Property{"connection", "uri_san_peer_certificate"}
	istioPeerProperty = Property{"filter_state", "io.istio.peer_principal"}
)

// MetadataProperty returns the property of a nested key in filter's dynamic metadata.
func MetadataProperty(filter string, key ...string) Property {
	return append(Property{"metadata", "filter_metadata", filter}, key...)
}

// JWTFilter is the dynamic metadata namespace of jwt_authn.
const JWTFilter = "envoy.filters.http.jwt_authn"

// claimProperty returns the property of a nested claim, for a provider whose payload_in_metadata is jwtKey.
func claimProperty(jwtKey string, claim ...string) Property {
	return append(MetadataProperty(JWTFilter, jwtKey), claim...)
}
