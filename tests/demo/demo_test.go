package main

import (
	"context"
	"os"
	"testing"
)

// The demo checks what it shows, and fails where that is not so.
func TestDemoRunsToItsEndAndLeavesNothing(t *testing.T) {
	t.Run("plain", func(t *testing.T) { runDemo(t, false) })
	t.Run("provisioner", func(t *testing.T) { runDemo(t, true) })
}

func runDemo(t *testing.T, provisioner bool) {
	// Not t.TempDir, whose path is too long for a socket.
	scratch, err := os.MkdirTemp("", "demo-")
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("TMPDIR", scratch)

	d := &demo{narrator: newNarrator(t.Context()), provisioner: provisioner}
	if finished := d.run(d.show); !finished || d.Failed() {
		t.Error("the demo failed")
	}
	if err := os.Remove(scratch); err != nil {
		t.Errorf("the demo left files: %v", err)
	}
}

func TestInterruptionCleansUpAndIsNoFailure(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	n := newNarrator(ctx)
	cleaned := false

	finished := n.run(func() {
		n.Cleanup(func() { cleaned = true })
		interrupt()
		n.check(ctx.Err())
	})

	if finished || !cleaned || n.Failed() {
		t.Errorf("finished %t, cleaned %t, failed %t", finished, cleaned, n.Failed())
	}
}
