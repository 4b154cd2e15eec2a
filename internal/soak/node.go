//go:build linux

package main

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/weir/weir/internal/soak/history"
	"github.com/weir/weir/internal/testbed"
)

// A node is one place in the fleet, which a series of processes fill.
type node struct {
	fleet       *fleet
	index       int
	dir         string
	disk        *disk
	addr, admin string
	process     *testbed.Weir
}

func (n *node) command(args ...string) *exec.Cmd {
	cmd := exec.Command(n.fleet.program, args...)
	// With GOGC set the gateway collects as often as any Go program, so the floor of its heap is near what is live.
	// Nothing else is inherited, such as the address of a collector of traces.
	cmd.Dir, cmd.Env = n.dir, []string{"GOGC=100"}
	return cmd
}

func (n *node) start() { n.process = testbed.StartWeir(n.fleet, n.command("serve")) }

// end sends a signal, waits for the process to exit, and records its life.
func (n *node) end(signal syscall.Signal) history.Life {
	life := history.Life{Node: n.index, Ordered: !n.process.Exited(), Killed: signal == syscall.SIGKILL}
	n.process.Signal(signal)
	life.Exit, life.Log = n.process.Wait(), n.process.Output()
	n.fleet.journal.note(func(h *history.History) { h.Lives = append(h.Lives, life) })
	return life
}

func (n *node) writePolicy(text string) {
	n.fleet.must(os.Rename(testbed.WriteFile(n.fleet, n.dir, "next.yaml", text), filepath.Join(n.dir, "weir.yaml")))
}

// operator keeps no connection, so that it holds up no drain and adds to no count.
var operator = &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

// get returns false unless the answer is a whole 200.
func get(url string) (body string, ok bool) {
	reply, err := operator.Get(url)
	if err != nil {
		return "", false
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	return string(text), err == nil && reply.StatusCode == http.StatusOK
}

// runs reports whether the node has an edition of the policy in force.
func (n *node) runs(edition int) bool {
	_, ok := get("http://" + n.addr + "/edition/" + strconv.Itoa(edition))
	return ok
}

// metrics returns each series by its name and labels, or none if the node does not answer.
func (n *node) metrics() map[string]float64 {
	series := map[string]float64{}
	if page, ok := get("http://" + n.admin + "/metrics"); ok {
		for line := range strings.Lines(page) {
			name, value, _ := strings.CutLast(strings.TrimSpace(line), " ")
			series[name], _ = strconv.ParseFloat(value, 64)
		}
	}
	return series
}

func (n *node) sample() (s history.Sample, ok bool) {
	m := n.metrics()
	s = history.Sample{
		Heap: m["go_memstats_heap_alloc_bytes"], Resident: m["process_resident_memory_bytes"],
		Goroutines: m["go_goroutines"], Files: m["process_open_fds"],
	}
	return s, min(s.Heap, s.Resident, s.Goroutines, s.Files) > 0
}
