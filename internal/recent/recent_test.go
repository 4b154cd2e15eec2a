package recent

import (
	"strconv"
	"testing"
)

func TestEntryLastsOneAgeAndNotTwo(t *testing.T) {
	c, k := New[int](100), KeyOf("limit", "a")
	c.Put(k, 1)
	c.Age()
	c.Update(k, func(v int) int { return v + 1 })
	c.Age()
	if v, _ := c.Get(k); v != 2 {
		t.Fatalf("got %d, want 2", v)
	}
	c.Age()
	if _, ok := c.Get(k); ok {
		t.Fatal("an idle entry outlived two ages")
	}
}

func TestFloodStaysWithinCapacity(t *testing.T) {
	c, kept := New[int](1024), 0
	for i := range 50_000 {
		c.Put(KeyOf("limit", strconv.Itoa(i)), i)
	}
	for i := range 50_000 {
		if _, ok := c.Get(KeyOf("limit", strconv.Itoa(i))); ok {
			kept++
		}
	}
	if kept < 512 || kept > 1024 {
		t.Fatalf("kept %d entries, want 512 to 1024", kept)
	}
}

func TestScopeAndNameDoNotRunTogether(t *testing.T) {
	if KeyOf("ab", "c") == KeyOf("a", "bc") {
		t.Fatal("two callers share a key")
	}
}
