package policy

import _ "embed"

// Schema is the JSON Schema of a policy file, for editors. A test holds it to the loader.
//
//go:embed schema.json
var Schema string
