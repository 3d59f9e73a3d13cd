package controlplane

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const (
	stopGrace    = 30 * time.Second
	pollInterval = 50 * time.Millisecond
	longestRest  = 3 * time.Second
)

// Command describes a program to run in the background.
type Command struct {
	Path string
	Args []string
	// Env is added to PATH, which is all that the program inherits.
	Env []string
	// LogDir gets a file with the program's output.
	LogDir string
}

// Process is a running program. It dies with its parent.
type Process struct {
	Name    string
	LogPath string

	cmd    *exec.Cmd
	exited chan struct{}
}

// Run starts a program.
func Run(c Command) (*Process, error) {
	name := filepath.Base(c.Path)
	log, err := os.CreateTemp(c.LogDir, name+"-*.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()

	cmd := exec.Command(c.Path, c.Args...)
	cmd.Dir = c.LogDir
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH")}, c.Env...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = childAttributes()
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("starting %s: %w", name, err)
	}
	p := &Process{Name: name, LogPath: log.Name(), cmd: cmd, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // State has the outcome.
		close(p.exited)
	}()
	return p, nil
}

// PID returns the process ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Exited is closed when the program has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// State returns the exit status and resource usage, or nil while the program runs.
func (p *Process) State() *os.ProcessState {
	select {
	case <-p.exited:
		return p.cmd.ProcessState
	default:
		return nil
	}
}

// Signal sends a signal, unless the program has ended.
func (p *Process) Signal(signal os.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill ends the program at once, as a crash would, and waits for it.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// Stop sends SIGTERM and waits, and kills a program that takes too long, as a kubelet would.
func (p *Process) Stop() {
	p.Signal(syscall.SIGTERM)
	select {
	case <-p.exited:
	case <-time.After(stopGrace):
		p.Kill()
	}
}

// Log returns all that the program has printed so far.
func (p *Process) Log() string {
	text, err := os.ReadFile(p.LogPath)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Tail returns the last lines of Log.
func (p *Process) Tail(count int) string {
	lines := strings.Split(strings.TrimRight(p.Log(), "\n"), "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}

// Await is Poll that gives up as soon as the program ends.
func (p *Process) Await(ctx context.Context, check func() error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	err := Poll(ctx, func() error {
		if state := p.State(); state != nil {
			cancel(errors.New(state.String()))
		}
		return check()
	})
	if err != nil {
		return fmt.Errorf("waiting for %s: %w\n%s", p.Name, err, p.Tail(20))
	}
	return nil
}

// Poll calls check until it returns nil. If the context ends first, the error holds check's
// last answer.
func Poll(ctx context.Context, check func() error) error {
	for pause := pollInterval; ; pause = min(pause*5/4, 10*pollInterval) {
		started := time.Now()
		err := check()
		if err == nil {
			return nil
		}
		// A slow check loads a real cloud, and so delays what it waits for.
		rest := min(3*time.Since(started), longestRest)
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", context.Cause(ctx), err)
		case <-time.After(max(pause, rest)):
		}
	}
}
