package weir_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/weir/weir"
	"github.com/weir/weir/sqlstore"
)

func ExampleWithRecords() {
	dir, _ := os.MkdirTemp("", "weir")
	defer os.RemoveAll(dir)
	policy, err := weir.ParsePolicy([]byte("data_dir: " + dir + "\nroutes: [{match: /, auth: key, limits: []}]"))
	if err != nil {
		log.Panic(err)
	}
	gate, err := weir.New(policy, weir.WithRecords(sqlstore.Open))
	if err != nil {
		log.Panic(err)
	}
	defer gate.Close()
	handler := gate.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, _ := weir.CallerOf(r.Context())
		fmt.Fprintln(w, "hello,", caller.Tenant)
	}))

	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println(w.Code, w.Header().Get("Weir-Refused"))
	// Output: 401 authentication_failed
}

func ExampleCallerOf() {
	handler := func(_ http.ResponseWriter, r *http.Request) {
		if caller, ok := weir.CallerOf(r.Context()); ok {
			fmt.Println("hello,", caller.User, "of", caller.Tenant)
		} else {
			fmt.Println("no credential was checked")
		}
	}
	handler(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	// Output: no credential was checked
}
