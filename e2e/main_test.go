package e2e

import (
	"flag"
	"runtime"
	"strconv"
	"testing"
)

// TestMain runs more tests at once than a small machine has cores, because they mostly wait. -parallel overrides it.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", strconv.Itoa(max(6, runtime.GOMAXPROCS(0))))
	m.Run()
}
