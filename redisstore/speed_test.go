package redisstore

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/counter/countertest"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/testbed"
)

func BenchmarkAdmit(b *testing.B) {
	server := testbed.StartRedis(b)
	keys := make([]string, 10_000)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	for _, rule := range []*meter.Rule{countertest.Bucket(1e9, time.Second), countertest.Window(1e9, time.Hour)} {
		for _, callers := range []int{1, 256} {
			b.Run(fmt.Sprintf("%v/callers=%d", rule.Shape, callers), func(b *testing.B) {
				s, err := Open(settings(server.URL), slog.Default())
				if err != nil {
					b.Fatal(err)
				}
				defer s.Close()
				limit := countertest.Limit(rule, "user")
				var next atomic.Int64
				server.Do("config", "resetstat")
				b.ReportAllocs()
				b.ResetTimer()
				countertest.Crowd(callers, func(int) bool {
					charges := make([]counter.Charge, 1)
					for i := int(next.Add(1)); i <= b.N; i = int(next.Add(1)) {
						charges[0] = countertest.Charge(limit, keys[i%len(keys)], 1)
						if s.Admit(context.Background(), charges); !charges[0].Taken {
							b.Error("refused")
						}
					}
					return true
				})
				calls, micros := scriptCalls(server)
				b.ReportMetric(float64(b.N)/float64(calls), "ops/call")
				b.ReportMetric(float64(micros)*1000/float64(b.N), "script-ns/op")
			})
		}
	}
}

// scriptCalls is how many times the server has run the script by its hash, and for how long.
func scriptCalls(server *testbed.Redis) (calls, micros int) {
	stats := server.Client.InfoMap(context.Background(), "commandstats").Item("Commandstats", "cmdstat_evalsha")
	_, _ = fmt.Sscanf(stats, "calls=%d,usec=%d", &calls, &micros) // absent before the first call
	return calls, micros
}
