package policy

// An Attr is an attribute's place in Policy.Attributes.
type Attr int

// The built-in attributes, which every policy has.
const (
	AttrIP Attr = iota
	AttrHost
	AttrTenant
	AttrUser
	AttrKey
	AttrTier
	// BuiltIn is how many there are.
	BuiltIn
)

// A Source is where an attribute's value is read.
type Source string

// The sources. A built-in attribute that the file does not declare has none.
const (
	FromHeader   Source = "header"
	FromQuery    Source = "query"
	FromCookie   Source = "cookie"
	FromPath     Source = "path"
	FromJSON     Source = "json"
	FromForm     Source = "form"
	FromJWTClaim Source = "jwt_claim"
	// FromApp is supplied by the Go program that embeds Weir, and is written {app: true}.
	FromApp Source = "app"
)

// An Attribute is a fact about a caller or a request.
type Attribute struct {
	Name   string
	Index  Attr
	Source Source
	// Field is the name to read from the source: a header in canonical form, a
	// wildcard of a route, a dotted path into JSON, and so on.
	Field string
	// TrustClient believes a header from any peer.
	TrustClient bool
	Lowercase   bool
}
