package queue

import "container/heap"

// A ring is a link of a circular list that lives inside its element, so that
// joining and leaving allocate nothing. The list's head is a link with no element.
type ring[T any] struct {
	prev, next *ring[T]
	of         *T
}

func (r *ring[T]) init() { r.prev, r.next = r, r }

// first and last return nil if the list is empty.
func (r *ring[T]) first() *T { return r.next.of }
func (r *ring[T]) last() *T  { return r.prev.of }

func (r *ring[T]) push(link *ring[T]) {
	link.prev, link.next = r.prev, r
	r.prev.next, r.prev = link, link
}

func (r *ring[T]) linked() bool { return r.next != nil }

func (r *ring[T]) unlink() {
	r.prev.next, r.next.prev = r.next, r.prev
	r.prev, r.next = nil, nil
}

// A rank is a flow's place in a ranking.
type rank struct {
	key float64
	// tie orders equal keys.
	tie   float64
	index int // counted from 1, so that zero means unranked
	of    *flow
}

// A ranking is a heap for container/heap, with the least key on top.
type ranking []*rank

func (h ranking) Len() int { return len(h) }

func (h ranking) Less(i, j int) bool {
	return h[i].key < h[j].key || h[i].key == h[j].key && h[i].tie < h[j].tie
}

func (h ranking) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i+1, j+1
}

func (h *ranking) Push(x any) {
	r := x.(*rank)
	*h = append(*h, r)
	r.index = len(*h)
}

func (h *ranking) Pop() any {
	r := (*h)[len(*h)-1]
	*h, r.index = (*h)[:len(*h)-1], 0
	return r
}

// set ranks r, or moves it if it is ranked already.
func (h *ranking) set(r *rank, key, tie float64) {
	r.key, r.tie = key, tie
	if r.index == 0 {
		heap.Push(h, r)
	} else {
		heap.Fix(h, r.index-1)
	}
}

func (h *ranking) drop(r *rank) {
	if r.index != 0 {
		heap.Remove(h, r.index-1)
	}
}
