package policy

import "time"

// Auth is the credential that a route asks for.
type Auth string

// The credentials.
const (
	AuthKey Auth = "key"
	AuthJWT Auth = "jwt"
)

// Keys configures API keys.
type Keys struct {
	Prefix string
	// Grace is how long a key already seen keeps working while the database is down.
	Grace time.Duration
}

// JWT says which tokens are believed. One of JWKS and KeyFile is set.
type JWT struct {
	JWKS, KeyFile    string
	Issuer, Audience string
	Algorithms       []string
}
