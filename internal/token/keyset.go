package token

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/MicahParks/jwkset"
	"github.com/golang-jwt/jwt/v5"

	"github.com/weir/weir/internal/policy"
)

// A keySet is the keys in one reading of a file or JWKS. It never changes.
type keySet struct {
	text []byte
	keys []key
}

// A key with no id or no algorithm is tried for any.
type key struct {
	id, algorithm string
	value         any
}

// matching returns the keys that may have signed a token. The set may be nil.
func (s *keySet) matching(id, algorithm string) (found jwt.VerificationKeySet) {
	if s == nil {
		return found
	}
	for _, k := range s.keys {
		if (id == "" || k.id == "" || k.id == id) && k.suits(algorithm) {
			found.Keys = append(found.Keys, k.value)
		}
	}
	return found
}

// suits goes by the key's type, so a public key can never be taken for a shared secret.
func (k key) suits(algorithm string) bool {
	if k.algorithm != "" && k.algorithm != algorithm {
		return false
	}
	switch v := k.value.(type) {
	case *rsa.PublicKey:
		return v.N.BitLen() >= 2048 && (strings.HasPrefix(algorithm, "RS") || strings.HasPrefix(algorithm, "PS"))
	case *ecdsa.PublicKey:
		return strings.HasPrefix(algorithm, "ES")
	case ed25519.PublicKey:
		return algorithm == "EdDSA"
	case []byte:
		return len(v) >= 32 && strings.HasPrefix(algorithm, "HS")
	}
	return false
}

// parseKeys reads a JWKS. A file may instead hold one JWK, PEM blocks or a shared secret.
func parseKeys(text []byte, config *policy.JWT) (*keySet, error) {
	s, inFile := &keySet{text: text}, config.KeyFile != ""
	text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff")))
	var err error
	switch {
	case !inFile || bytes.HasPrefix(text, []byte("{")):
		s.keys, err = parseJWKS(text, inFile)
	case bytes.Contains(text, []byte("-----BEGIN")):
		s.keys, err = parsePEM(text)
	case !slices.ContainsFunc(config.Algorithms, func(a string) bool { return !strings.HasPrefix(a, "HS") }):
		s.keys = []key{{value: text}}
	}
	// An issuer that has withdrawn every key is believed; a file with none is a mistake.
	if err == nil && inFile && !slices.ContainsFunc(config.Algorithms, func(a string) bool { return len(s.matching("", a).Keys) > 0 }) {
		err = fmt.Errorf("no key in it suits %s: give a JWKS or a PEM public key (RSA of 2048 bits or more), or with HS algorithms alone a secret of 32 bytes or more",
			strings.Join(config.Algorithms, ", "))
	}
	return s, err
}

// parseJWKS passes over the keys that it cannot use, as RFC 7517 asks. Only a file may hold shared secrets.
func parseJWKS(text []byte, inFile bool) (keys []key, err error) {
	var set struct{ Keys []json.RawMessage }
	if json.Unmarshal(text, &set) != nil || set.Keys == nil && !inFile {
		return nil, errors.New(`it is not a JWKS, which is JSON with a list named "keys"`)
	}
	if set.Keys == nil {
		set.Keys = append(set.Keys, text)
	}
	for _, raw := range set.Keys {
		var m jwkset.JWKMarshal
		if json.Unmarshal(raw, &m) != nil || m.USE != "" && m.USE != jwkset.UseSig {
			continue
		}
		options := jwkset.JWKMarshalOptions{Private: inFile && m.KTY == jwkset.KtyOct}
		if jwk, err := jwkset.NewJWKFromMarshal(m, options, jwkset.JWKValidateOptions{SkipAll: true}); err == nil {
			keys = append(keys, key{m.KID, m.ALG.String(), jwk.Key()})
		}
	}
	return keys, nil
}

func parsePEM(text []byte) (keys []key, err error) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		var k key
		switch block.Type {
		case "PUBLIC KEY":
			k.value, err = x509.ParsePKIXPublicKey(block.Bytes)
		case "RSA PUBLIC KEY":
			k.value, err = x509.ParsePKCS1PublicKey(block.Bytes)
		case "CERTIFICATE":
			var cert *x509.Certificate
			if cert, err = x509.ParseCertificate(block.Bytes); err == nil {
				k.value = cert.PublicKey
			}
		default:
			err = errors.New("it must hold only public keys and certificates; `openssl pkey -pubout` prints the public half of a private key")
		}
		if err != nil {
			return nil, err
		}
		keys = append(keys, k)
	}
	return keys, nil
}
