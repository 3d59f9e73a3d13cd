package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"time"
)

const progressInterval = 10 * time.Second

// narrator prints the demo, and stands in for testing.T.
type narrator struct {
	ctx      context.Context
	steps    int
	failed   atomic.Bool
	cleanups []func()
	// stopProgress ends the "still working" lines of the present step.
	stopProgress context.CancelFunc
}

func newNarrator(ctx context.Context) *narrator {
	return &narrator{ctx: ctx, stopProgress: func() {}}
}

// run runs the show and then its clean-ups, and reports whether it reached its end.
func (n *narrator) run(show func()) (finished bool) {
	untilFatal(func() {
		show()
		finished = true
	})
	n.step("Cleaning up")
	for _, cleanup := range slices.Backward(n.cleanups) {
		untilFatal(cleanup)
	}
	n.stopProgress()
	n.say("done")
	return finished
}

// untilFatal gives f a goroutine for Fatalf to end.
func untilFatal(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	<-done
}

func (n *narrator) step(title string) {
	n.stopProgress()
	n.steps++
	fmt.Printf("\n%d. %s\n", n.steps, title)
	ctx, stop := context.WithCancel(context.Background())
	n.stopProgress = stop
	go func() {
		for waited := progressInterval; ; waited += progressInterval {
			select {
			case <-ctx.Done():
				return
			case <-time.After(progressInterval):
				n.say("... %s", waited)
			}
		}
	}()
}

func (n *narrator) say(format string, args ...any) { fmt.Printf("    "+format+"\n", args...) }

func (n *narrator) check(err error) {
	if err != nil {
		n.Fatalf("%v", err)
	}
}

func (n *narrator) Cleanup(f func())                { n.cleanups = append(n.cleanups, f) }
func (n *narrator) Context() context.Context        { return n.ctx }
func (n *narrator) Failed() bool                    { return n.failed.Load() }
func (n *narrator) Helper()                         {}
func (n *narrator) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (n *narrator) Errorf(format string, args ...any) {
	n.failed.Store(true)
	n.Logf("FAILED: "+format, args...)
}

// Fatalf keeps quiet after Ctrl-C, which is the cause of whatever fails then.
func (n *narrator) Fatalf(format string, args ...any) {
	if n.ctx.Err() == nil {
		n.Errorf(format, args...)
	}
	runtime.Goexit()
}
