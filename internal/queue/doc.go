// Package queue hands out the slots of one upstream, so that overload falls on
// whoever causes it. It has two halves: a scheduler, which decides who gets the
// next slot and who is shed, and a controller, which decides how many slots
// there are when the policy says auto. Neither has a lock, a clock or a
// goroutine, so tests run hours of traffic through them in seconds. Queue adds
// the lock and the waiting.
//
// # Sharing slots
//
// A flow is one tenant's calls of one priority. What is shared is slot time,
// not calls, and a call's length is unknown when it starts. So a flow is charged
// its recent mean at the start, is topped up every 10 ms once the call has
// outlived that, and is corrected at the end. Without the top-up, a call of one
// minute would land on its tenant as one lump, long after the others had had
// their share of that minute.
//
// Each priority keeps a clock: what a flow would have been charged by now, had
// it always had its fair share. It advances by each charge divided by the
// weight of the active flows, and jumps ahead when every waiting flow has passed
// it. Flows at or behind the clock are due, and take turns. The others wait in a
// heap for the clock to reach them. A flow that starts waiting is lifted to the
// clock, so a quiet spell banks nothing, and when a call starts without waiting
// the clock is lifted to its flow, so using idle slots costs nothing. A light
// tenant is therefore always due, and gets the next slot that comes free.
//
// That is no help if no slot comes free within the queue's wait. Calls that
// outlast the wait are marked long, and once they hold seven eighths of the
// slots, a flow that has some is parked until one ends.
//
// Critical calls go first while they hold less than a quarter of the slots.
// Background calls earn a twentieth of all slot time while they wait, and go
// ahead of interactive ones when that adds up to a call.
//
// # Which end of the line
//
// Oldest first is the kindest order while everyone gets served. In overload it
// is the worst: each call starts just as its caller gives up, and the upstream
// is busy with replies that nobody reads. Callers' deadlines are unknown, but
// their effect is not, so a line that loses a fifth of its calls (shed, or hung
// up on) turns and serves the newest first. That keeps itself going, because
// the oldest now always expire, so it is reviewed: a line that served more than
// it lost tries oldest first again. The list of due flows turns likewise, for a
// flood in which every call has a different tenant.
//
// # Finding the limit
//
// Each route has a baseline: its mean latency when the upstream has room. The
// stretch of a set of calls is the sum of their latencies over the sum of their
// baselines, which no change in the mix of routes affects. By Little's law, if n
// calls run at a stretch of r, the upstream is working on n/r of them and the
// rest are waiting inside it. The limit is set 15% above n/r, so a full upstream
// shows a stretch of 1.15. Less than that means room, and the limit grows, in
// steps that widen for as long as no stretch appears.
//
// Everything then rests on the baseline, and latency alone cannot say whether
// the upstream is full or has just become slower. Followed upward, the baseline
// ratchets: each round's queueing becomes the next round's normal. Held down, it
// strangles an upstream whose database got slower. So the controller does an
// experiment. A probe lowers the limit for one round. If latency falls in
// proportion, the upstream was full, and the baseline may only fall. If it stays
// put, and stays put again when the limit goes back up, load was not the cause,
// and the baseline is replaced. A stretch above 1.4 brings a probe at once. A
// full upstream gets one every four seconds, or less often if its calls are
// slow. That costs about 3% of its throughput, and undoes a baseline that was
// learnt in overload. These probes are timed by the wall clock, so that nodes
// that share an upstream lower their limits together: one alone would relieve it
// too little to notice, and take overload for slowness.
//
// Until there is evidence of overload the limit is soft: a call that has waited
// half its time, or finds the queue full, adds a slot. So nothing is shed at a
// cold start, in a burst, or during a probe that turns out to be needless. The
// evidence is a probe that latency followed; failures; calls that arrive twice as
// fast as the upstream has ever served them while latency rises; or nearly all
// calls taking eight times their baseline. The price is that a flood of slow
// calls gets in until the first of them have had time to be late.
//
// Timeouts, 503 and 504 give no latency, and halve the limit. The limit at which
// they began is a wall, approached by halves and tried again after three
// seconds, which holds an upstream that sheds for itself just under its own
// limit. Failures that halving does not cure, and a route that fails while others
// work, are not load and are discounted.
//
// # Costs
//
// Starting or ending a call takes time logarithmic in the number of waiting
// flows, and every 10 ms (less often beyond 512 calls) one event also visits each
// running call. Memory is one flow for each tenant with a call running or
// waiting, and 4,096 idle ones.
package queue
