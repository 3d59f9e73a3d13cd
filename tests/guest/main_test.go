//go:build guest

// Package guest_test runs the node service on real hot-plugged disks. The tests share one guest
// and run in turn. Start them with `make test-guest`.
package guest_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/moorline/moorline/tests/framework/guest"
)

const mib = int64(1 << 20)

var (
	vm     *guest.Guest
	conn   *grpc.ClientConn
	plugin csi.NodeClient
)

func TestMain(m *testing.M) {
	if err := runInGuest(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runInGuest(m *testing.M) error {
	dir, err := os.MkdirTemp("", "guest-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if vm, err = guest.Start(context.Background(), dir); err != nil {
		return err
	}
	defer vm.Close()
	if err := restartPlugin(); err != nil {
		return err
	}
	m.Run()
	return nil
}

func restartPlugin() (err error) {
	if conn != nil {
		_ = conn.Close()
	}
	conn, err = vm.StartPlugin(context.Background())
	plugin = csi.NewNodeClient(conn)
	return err
}

// sh runs a script on the node, and returns its output.
func sh(t *testing.T, format string, args ...any) string {
	t.Helper()
	output, err := vm.Run(context.Background(), fmt.Sprintf(format, args...))
	must(t, err)
	return output
}

// succeeds reports whether a script does.
func succeeds(format string, args ...any) bool {
	_, err := vm.Run(context.Background(), fmt.Sprintf(format, args...))
	return err == nil
}

// await repeats a script until it succeeds.
func await(t *testing.T, format string, args ...any) {
	t.Helper()
	must(t, vm.Await(context.Background(), fmt.Sprintf(format, args...)))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, code codes.Code, text string) {
	t.Helper()
	if status.Code(err) != code || !strings.Contains(status.Convert(err).Message(), text) {
		t.Errorf("got the error %v, want %s with %q", err, code, text)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
