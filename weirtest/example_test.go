package weirtest_test

import (
	"fmt"

	"github.com/weir/weir/weirtest"
)

func ExampleCheckWrangler() {
	err := weirtest.CheckWrangler("../examples/praxa.yaml", "../examples/wrangler.toml", "")
	fmt.Println(err)
	// Output: <nil>
}

func ExampleCheckOpenAPI() {
	err := weirtest.CheckOpenAPI("../examples/praxa.yaml", "testdata/openapi.yaml", "")
	fmt.Println(err)
	// Output: testdata/openapi.yaml: DELETE /agents/{id} matches no route at api.example.com/v1: add one, with limits: [] if it needs none
}
