package access

import (
	"crypto/x509"
	"fmt"
	"os"
)

// Roots reads the certificates in a PEM file. Its errors begin with the setting that named the file.
func Roots(setting, file string) (*x509.CertPool, error) {
	pem, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", setting, err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s: %s holds no PEM certificate", setting, file)
	}
	return roots, nil
}
