package sqlstore_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/weir/weir"
	"github.com/weir/weir/sqlstore"
)

func ExampleOpen() {
	dir, _ := os.MkdirTemp("", "weir")
	defer os.RemoveAll(dir)
	// For a fleet, say records: postgres://… in place of data_dir.
	policy, err := weir.ParsePolicy([]byte("data_dir: " + dir + "\nroutes: [{match: /, auth: key, limits: []}]"))
	if err != nil {
		log.Panic(err)
	}
	gate, err := weir.New(policy, weir.WithRecords(sqlstore.Open))
	if err != nil {
		log.Panic(err)
	}
	defer gate.Close()

	_, err = os.Stat(filepath.Join(dir, "weir.db"))
	fmt.Println("the database exists:", err == nil)
	// Output: the database exists: true
}
