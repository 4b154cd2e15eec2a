// Command service is a small API with Weir's middleware inside it.
//
//	go run ./examples/service
//	curl -i -u acme:open-sesame -d 'three short words' http://127.0.0.1:8080/count
package main

import (
	"bufio"
	"crypto/subtle"
	_ "embed"
	"flag"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/weir/weir"
)

//go:embed weir.yaml
var policyText []byte

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "the address to serve on")
	flag.Parse()
	gate, err := newGate()
	if err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Addr: *listen, Handler: newAPI(gate), ReadHeaderTimeout: 10 * time.Second}
	log.Printf("serving on http://%s", *listen)
	log.Fatal(server.ListenAndServe())
}

func newGate() (*weir.Gate, error) {
	policy, err := weir.ParsePolicy(policyText)
	if err != nil {
		return nil, err
	}
	return weir.New(policy, weir.WithAttribute("tenant", tenantOf))
}

// tenantOf stands in for your own authentication. Weir counts a caller with no tenant by its address.
func tenantOf(r *http.Request) string {
	tenant, password, _ := r.BasicAuth()
	if subtle.ConstantTimeCompare([]byte(password), []byte("open-sesame")) != 1 {
		return ""
	}
	return tenant
}

func newAPI(gate *weir.Gate) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /count", func(w http.ResponseWriter, r *http.Request) {
		var words int64
		scanner := bufio.NewScanner(r.Body)
		for scanner.Split(bufio.ScanWords); scanner.Scan(); {
			words++
		}
		weir.ReportCost(r.Context(), "words", words)
		if err := scanner.Err(); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		fmt.Fprintln(w, words)
	})
	return gate.Handler(mux)
}
