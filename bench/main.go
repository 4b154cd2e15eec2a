// Command bench measures Weir beside its peers.
//
//	go run . [-short] [-rounds N] [-time D] [row...]
//
// A row is chosen by its name or the start of it; with none, all run. The
// contenders of a row take turns, round after round, so that a noisy machine
// slows them alike. A figure is a median, and a target is a ratio of medians.
// The exit status is 1 if a target was missed or a row could not run.
package main

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"
)

// rows holds every row by name. Each file adds its own from init.
var rows = map[string]func(*run){}

func main() {
	rounds := flag.Int("rounds", 5, "turns that each contender takes")
	turn := flag.Duration("time", 2*time.Second, "length of one turn")
	short := flag.Bool("short", false, "three turns of half a second: a quick, rough look")
	list := flag.Bool("list", false, "print the names of the rows")
	flag.Parse()
	if *short {
		*rounds, *turn = 3, 500*time.Millisecond
	}
	names, err := choose(flag.Args())
	if err == nil && (*rounds < 1 || *turn <= 0) {
		err = fmt.Errorf("-rounds and -time must be above zero")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
	if *list {
		fmt.Println(strings.Join(names, "\n"))
		return
	}
	fmt.Printf("%s %s/%s, %d cores, medians of %d turns of %v\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), *rounds, *turn)
	exit := 0
	for _, name := range names {
		r := &run{name: name, rounds: *rounds, turn: *turn}
		r.do(rows[name])
		if r.broken || r.missed {
			exit = 1
		}
	}
	os.Exit(exit)
}

func choose(prefixes []string) ([]string, error) {
	all := slices.Sorted(maps.Keys(rows))
	if len(prefixes) == 0 {
		return all, nil
	}
	var chosen []string
	for _, prefix := range prefixes {
		matches := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return !strings.HasPrefix(name, prefix) })
		if len(matches) == 0 {
			return nil, fmt.Errorf("no row %q: the rows are %s", prefix, strings.Join(all, ", "))
		}
		chosen = append(chosen, matches...)
	}
	return chosen, nil
}
