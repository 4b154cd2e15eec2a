package sqlstore

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/records"
)

// The test of expiry is a subtraction, here and in sumBytes, so that no plan walks the index of expiries.
var findCalls = &bulk{columns: "b", text: `
	SELECT id, CASE WHEN state = 1 AND lease_until <= {now} THEN 4 ELSE state END, fence, parts, cancelled, head
	FROM calls WHERE id {listed} AND expires_at - {now} > 0`}

func (s *store) FindCalls(ctx context.Context, ids []records.CallID) ([]records.Call, error) {
	if err := s.ready(ctx); err != nil {
		return nil, err
	}
	values := make([]any, len(ids))
	for i := range ids {
		values[i] = ids[i][:]
	}
	found := map[records.CallID]records.Call{}
	c := &session{store: s, db: s.read}
	defer c.prepare(ctx)
	err := c.run(ctx, findCalls, values, func(r *sql.Rows) error {
		var id sql.RawBytes
		var call records.Call
		if err := r.Scan(&id, (*int64)(&call.State), &call.Fence, &call.Parts, &call.Cancelled, &call.Head); err != nil {
			return err
		}
		found[records.CallID(id)] = call
		return nil
	})
	calls := make([]records.Call, len(ids))
	for i, id := range ids {
		calls[i] = found[id]
	}
	return calls, err
}

// offerCalls is every change of state: a claim, a renewal, a step and the end.
// A claim expects 0 or the fence that it takes over; a step expects its own.
// Being an upsert, it needs no plan that could go stale, and it locks rows in
// the order given, so that two nodes cannot deadlock.
var offerCalls = &bulk{columns: "biiiiiittb", text: `
	INSERT INTO calls (id, fence, expects, state, parts, claimed_at, lease_until, expires_at, tenant, route, head)
	SELECT column1, column2, column3, column4, column5, {now}, {now} + column6,
		CASE WHEN column4 = 0 THEN 0 ELSE {now} + column7 END, column8, column9, column10
	FROM {rows} WHERE true
	ON CONFLICT (id) DO UPDATE SET
		fence = excluded.fence, expects = 0, state = excluded.state, parts = excluded.parts,
		lease_until = excluded.lease_until, expires_at = excluded.expires_at,
		claimed_at = CASE WHEN calls.fence = excluded.fence THEN calls.claimed_at ELSE excluded.claimed_at END,
		route = CASE WHEN calls.fence = excluded.fence THEN calls.route ELSE excluded.route END,
		head = CASE WHEN length(excluded.head) > 0 THEN excluded.head ELSE calls.head END
	WHERE CASE WHEN excluded.expects = excluded.fence
		THEN calls.fence = excluded.fence AND (calls.state = 1 OR calls.state = excluded.state AND calls.parts = excluded.parts)
		ELSE calls.expires_at <= excluded.claimed_at OR calls.fence = excluded.expects
			AND (calls.state = 3 OR calls.state = 1 AND calls.lease_until <= excluded.claimed_at) END
	RETURNING id, expects, expires_at`}

var (
	addParts = &bulk{columns: "biib", text: `
		INSERT INTO call_parts (id, fence, number, data) SELECT * FROM {rows} WHERE true ON CONFLICT DO NOTHING`}
	addBytes = &bulk{columns: "bii", text: `
		INSERT INTO call_bytes (account, expires_at, bytes) SELECT * FROM {rows} WHERE true
		ON CONFLICT (account, expires_at) DO UPDATE SET bytes = call_bytes.bytes + excluded.bytes`}
	sumBytes = &bulk{columns: "b", text: `
		SELECT account, CAST(sum(bytes) AS BIGINT), min(expires_at) - {now} FROM call_bytes
		WHERE account {listed} AND expires_at - {now} > 0 GROUP BY account`}
	deleteCalls = &bulk{columns: "b", text: `DELETE FROM calls WHERE id {listed}`}
)

// A callBatch is the work of one WriteCalls.
type callBatch struct {
	*session
	writes  []records.CallWrite
	written []records.Written
	parts   []any
	charges map[charge]int64
}

type charge struct {
	account records.CallID
	until   int64
}

func (s *store) WriteCalls(ctx context.Context, writes []records.CallWrite) ([]records.Written, error) {
	b := &callBatch{writes: writes, written: make([]records.Written, len(writes)), charges: map[charge]int64{}}
	return b.written, s.inBulk(ctx, func(c *session) error {
		b.session = c
		if err := b.write(ctx); err != nil {
			return fmt.Errorf("%w: %w", records.ErrUnwritten, err)
		}
		return nil
	})
}

func (b *callBatch) write(ctx context.Context) error {
	order, err := b.withinQuota(ctx)
	if err != nil {
		return err
	}
	slices.SortStableFunc(order, func(i, j int) int { return bytes.Compare(b.writes[i].ID[:], b.writes[j].ID[:]) })
	for len(order) > 0 {
		// One statement may not meet a row twice.
		n := 1
		for n < len(order) && b.writes[order[n]].ID != b.writes[order[n-1]].ID {
			n++
		}
		if err := b.offer(ctx, order[:n]); err != nil {
			return err
		}
		order = order[n:]
	}
	if err := b.run(ctx, addParts, b.parts, nil); err != nil {
		return err
	}
	return b.charge(ctx)
}

// withinQuota refuses the claims of full accounts, and all claims on a full disk. It lists the other writes.
func (b *callBatch) withinQuota(ctx context.Context) ([]int, error) {
	type usage struct{ bytes, wait int64 }
	used := map[records.CallID]usage{}
	var accounts []any
	for i := range b.writes {
		w := &b.writes[i]
		if _, listed := used[w.Account]; w.Claim && !listed {
			used[w.Account], accounts = usage{}, append(accounts, w.Account[:])
		}
	}
	err := b.run(ctx, sumBytes, accounts, func(r *sql.Rows) error {
		var account sql.RawBytes
		var u usage
		if err := r.Scan(&account, &u.bytes, &u.wait); err != nil {
			return err
		}
		used[records.CallID(account)] = u
		return nil
	})
	order, noRoom := make([]int, 0, len(b.writes)), len(accounts) > 0 && b.diskFull(ctx)
	for i := range b.writes {
		switch w := &b.writes[i]; {
		case w.Claim && used[w.Account].bytes >= w.Quota:
			b.written[i].Full = time.Duration(max(used[w.Account].wait, 1)) * time.Millisecond
		case w.Claim && noRoom:
			b.written[i].NoRoom = true
		default:
			order = append(order, i)
		}
	}
	return order, err
}

// offer makes writes that are sorted by id, and have no id twice.
func (b *callBatch) offer(ctx context.Context, order []int) error {
	values := make([]any, 0, len(order)*len(offerCalls.columns))
	for _, i := range order {
		w := &b.writes[i]
		expects, life := w.Fence, w.TTL
		if w.Claim {
			expects = w.Over
		}
		if w.State == records.Running {
			life += w.Lease
		}
		values = append(values, w.ID[:], w.Fence, expects, int64(w.State), w.Last,
			w.Lease.Milliseconds(), life.Milliseconds(), storable(w.Tenant), storable(w.Route), w.Head)
	}
	var swept []any
	err := b.run(ctx, offerCalls, values, func(r *sql.Rows) error {
		var id sql.RawBytes
		var expects, expires int64
		if err := r.Scan(&id, &expects, &expires); err != nil {
			return err
		}
		at, _ := slices.BinarySearchFunc(order, id, func(i int, id sql.RawBytes) int { return bytes.Compare(b.writes[i].ID[:], id) })
		if w := &b.writes[order[at]]; expects == w.Fence {
			// A step made a new row: its owner outlived the record, and must not bring it back.
			swept = append(swept, w.ID[:])
		} else {
			b.written[order[at]].OK = true
			b.keep(w, expires)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return b.run(ctx, deleteCalls, swept, nil)
}

// storable is a caller's text as PostgreSQL will take it. One bad byte would fail the whole batch.
func storable(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text[:min(len(text), 256)], "\uFFFD"), "\x00", "\uFFFD")
}

// keep notes the parts and the bytes of a write that was made.
func (b *callBatch) keep(w *records.CallWrite, expires int64) {
	for _, part := range w.Parts {
		b.parts = append(b.parts, w.ID[:], w.Fence, part.Number, part.Data)
	}
	if w.Size > 0 && expires > 0 {
		// Rounding up leaves an account about 32 rows.
		step := max(w.TTL.Milliseconds()/32, 1)
		b.charges[charge{w.Account, (expires/step + 1) * step}] += w.Size
	}
}

func (b *callBatch) charge(ctx context.Context) error {
	var values []any
	for _, c := range slices.SortedFunc(maps.Keys(b.charges), func(x, y charge) int {
		return cmp.Or(bytes.Compare(x.account[:], y.account[:]), cmp.Compare(x.until, y.until))
	}) {
		values = append(values, c.account[:], c.until, b.charges[c])
	}
	return b.run(ctx, addBytes, values, nil)
}

// errEnough ends a query whose reader wants no more rows.
var errEnough = errors.New("enough")

func (s *store) CallParts(ctx context.Context, id records.CallID, fence, first, last int64, most int, part func(records.Part) bool) error {
	if err := s.ready(ctx); err != nil {
		return err
	}
	if err := s.partReaders.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.partReaders.Release(1)
	err := each(ctx, s.read, func(r *sql.Rows) error {
		var number int64
		var data sql.RawBytes
		err := r.Scan(&number, &data)
		if err == nil && !part(records.Part{Number: number, Data: data}) {
			return errEnough
		}
		return err
	}, `SELECT number, data FROM call_parts WHERE id = $1 AND fence = $2 AND number BETWEEN $3 AND $4 ORDER BY number LIMIT $5`,
		id[:], fence, first, last, most)
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}
