package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/protobuf/proto"
)

// envoyFrames is to gRPC what wrk is to HTTP: one thread that keeps a number of
// calls open on one connection, and so leaves the cores to the service. It reads
// every answer, and fails the row unless each was counted and admitted.
//
// It asks about each of the rules in turn, for a caller drawn from load.keys.
func (r *run) envoyFrames(addr string, load redisLoad, rules int) func() float64 {
	const prefix = 5 // of a gRPC message: a flag and a length
	const digits = 8 // of the caller, with which a message ends
	messages := make([][]byte, rules)
	for i := range messages {
		body, err := proto.Marshal(envoyRequest(i, strings.Repeat("0", digits)))
		r.check(err)
		messages[i] = append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(body))), body...)
	}
	fields := []hpack.HeaderField{
		{Name: ":method", Value: "POST"}, {Name: ":scheme", Value: "http"}, {Name: ":path", Value: rls.RateLimitService_ShouldRateLimit_FullMethodName},
		{Name: ":authority", Value: addr}, {Name: "content-type", Value: "application/grpc"}, {Name: "te", Value: "trailers"},
	}
	return func() float64 {
		conn, err := net.Dial("tcp", addr)
		r.check(err)
		defer conn.Close()
		r.check(conn.SetDeadline(time.Now().Add(r.turn + time.Minute)))
		in, out := bufio.NewReaderSize(conn, 64<<10), bufio.NewWriterSize(conn, 64<<10)
		framer := http2.NewFramer(out, in)
		_, err = out.WriteString(http2.ClientPreface)
		r.check(err)
		r.check(framer.WriteSettings())
		r.check(framer.WriteWindowUpdate(0, 1<<30))

		var head bytes.Buffer
		var asked, admitted, ended int
		encoder := hpack.NewEncoder(&head)
		ask := func() {
			head.Reset()
			for _, field := range fields {
				r.check(encoder.WriteField(field))
			}
			stream := uint32(2*asked + 1)
			r.check(framer.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: head.Bytes(), EndHeaders: true}))
			message := messages[asked%rules]
			r.check(framer.WriteData(stream, true, strconv.AppendInt(message[:len(message)-digits], 10_000_000+rand.Int64N(int64(load.keys)), 10)))
			asked++
		}
		start := time.Now()
		for range load.callers {
			ask()
		}
		for ended < asked {
			if in.Buffered() == 0 {
				r.check(out.Flush())
			}
			frame, err := framer.ReadFrame()
			r.check(err)
			switch f := frame.(type) {
			case *http2.DataFrame:
				var response rls.RateLimitResponse
				if len(f.Data()) > prefix && proto.Unmarshal(f.Data()[prefix:], &response) == nil && envoyAdmitted(&response) {
					admitted++
				}
			case *http2.HeadersFrame:
				if f.StreamEnded() {
					if ended++; time.Since(start) < r.turn {
						ask()
					}
				}
			case *http2.SettingsFrame:
				if !f.IsAck() {
					r.check(framer.WriteSettingsAck())
				}
			case *http2.PingFrame:
				r.check(framer.WritePing(true, f.Data))
			case *http2.RSTStreamFrame, *http2.GoAwayFrame:
				r.Fatalf("%s sent %v", addr, f)
			}
		}
		if admitted != asked {
			r.Fatalf("%s counted and admitted %d of %d", addr, admitted, asked)
		}
		return float64(admitted) / time.Since(start).Seconds()
	}
}
