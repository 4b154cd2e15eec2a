// Package weirtest makes the assertions of weir check in a Go test, so that a
// new endpoint or a changed binding cannot ship without its limit.
package weirtest

import (
	"github.com/weir/weir/internal/importer"
	"github.com/weir/weir/internal/policy"
)

// CheckOpenAPI lists the operations in an OpenAPI file that meet no limit of the
// policy and that no route exempts. server, unless it is empty, is the URL that
// their paths are under, in place of the file's servers.
func CheckOpenAPI(policyFile, openAPIFile, server string) error {
	return check(importer.CheckOpenAPI, policyFile, openAPIFile, server)
}

// CheckWrangler lists where the policy's limits and a Wrangler file's rate limit
// bindings disagree. env, unless it is empty, is the one environment to read.
// With none, a binding of the top level is not compared as the environments have it.
func CheckWrangler(policyFile, wranglerFile, env string) error {
	return check(importer.CheckWrangler, policyFile, wranglerFile, env)
}

func check(compare func(*policy.Policy, string, string) (*importer.Report, error), policyFile, file, choice string) error {
	p, err := policy.Load(policyFile)
	if err != nil {
		return err
	}
	report, err := compare(p, file, choice)
	if err != nil {
		return err
	}
	return report.Err()
}
