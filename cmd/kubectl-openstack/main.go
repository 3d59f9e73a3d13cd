// Command kubectl-openstack is a kubectl plugin that checks, shows and tidies what Moorline
// keeps in an OpenStack cloud.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/moorline/moorline/pkg/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	code := cli.Run(ctx, os.Args, cli.Environment{In: os.Stdin, Out: os.Stdout, Err: os.Stderr})
	stop()
	os.Exit(code)
}
