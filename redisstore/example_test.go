package redisstore_test

import (
	"log"
	"net/http"

	"github.com/weir/weir"
	"github.com/weir/weir/redisstore"
)

// Every program that runs this shares one allowance for each address.
func ExampleOpen() {
	policy, err := weir.ParsePolicy([]byte(`
counters: redis://127.0.0.1:6379
limits:
  calls: {per: [ip], bucket: {rate: 100/1m, burst: 100}, on_failure: local}
routes:
  - {match: /, limits: [calls]}
`))
	if err != nil {
		log.Fatal(err)
	}
	gate, err := weir.New(policy, weir.WithCounters(redisstore.Open))
	if err != nil {
		log.Fatal(err)
	}
	defer gate.Close()
	log.Print(http.ListenAndServe("127.0.0.1:8080", gate.Handler(http.DefaultServeMux)))
}
