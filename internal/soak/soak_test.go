//go:build linux

package main

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/soak/history"
	"github.com/weir/weir/internal/testbed"
)

func TestEveryEditionOfThePolicyLoads(t *testing.T) {
	f := &fleet{
		upstream: "http://127.0.0.1:1", scarce: "http://127.0.0.1:2",
		redis: &testbed.Redis{URL: "redis://127.0.0.1:3"}, postgres: &testbed.Postgres{URL: "postgres://127.0.0.1:4/postgres"},
	}
	n := &node{addr: "127.0.0.1:5", admin: "127.0.0.1:6", disk: &disk{dir: t.TempDir()}}
	for edition := range 2 {
		if _, err := policy.Load(testbed.WriteFile(t, t.TempDir(), "weir.yaml", f.policy(n, edition))); err != nil {
			t.Error(err)
		}
	}
}

func TestAScheduleHasEveryFaultAndSparesTheSteadyNode(t *testing.T) {
	for _, length := range []time.Duration{shortest, 89 * time.Second, 90 * time.Second, 10 * time.Minute, longest} {
		for seed := range uint64(20) {
			steps := schedule(seed, length)
			if !reflect.DeepEqual(steps, schedule(seed, length)) {
				t.Fatalf("%v, seed %d: two schedules", length, seed)
			}
			missing := slices.Clone(history.Mishaps)
			for _, s := range steps {
				for _, b := range s.blows {
					missing = slices.DeleteFunc(missing, func(m history.Mishap) bool { return m == b.mishap })
					ends := b.mishap == history.KillNode || b.mishap == history.DrainNode
					if ends && b.node == steady || s.at >= length || b.hold > longestHold {
						t.Errorf("%v, seed %d: %+v at %v", length, seed, b, s.at)
					}
				}
			}
			if len(missing) > 0 {
				t.Errorf("%v, seed %d: no %q", length, seed, missing)
			}
		}
	}
}
