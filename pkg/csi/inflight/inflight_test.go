package inflight

import "testing"

func TestOneHolderPerKey(t *testing.T) {
	var set Set
	end, ok := set.Begin("a")
	if !ok {
		t.Fatal("a free key was refused")
	}
	if _, ok := set.Begin("a"); ok {
		t.Error("a held key was given out again")
	}
	if _, ok := set.Begin("b"); !ok {
		t.Error("one key blocked another")
	}
	end()
	if _, ok := set.Begin("a"); !ok {
		t.Error("a released key was refused")
	}
}
