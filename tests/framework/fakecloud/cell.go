package fakecloud

import (
	"net/http"
	"slices"
	"strings"
	"time"
)

// cellTimeout is how long Nova waits for the database of a cell.
const cellTimeout = time.Minute

// FailCell takes down the cell that holds the servers. As in Nova below microversion 2.69, lists
// leave them out without a word, and a request for one of them gets a 500.
func (c *Cloud) FailCell(serverIDs []string) (restore func()) {
	set := func(down bool) {
		defer c.lock()()
		for _, id := range serverIDs {
			c.state.Servers.mustGet(id).cellDown = down
		}
	}
	set(true)
	return func() { set(false) }
}

// SilenceCell is FailCell for a cell that does not answer. Every list of servers, and every
// request for one in the cell, first waits a minute for it.
func (c *Cloud) SilenceCell(serverIDs []string) (restore func()) {
	paths := strings.Join(append([]string{"detail"}, serverIDs...), "|")
	restoreCell := c.FailCell(serverIDs)
	restoreSpeed := c.Inject(Fault{
		Match: Match{Service: Compute, Path: "^servers($|/(" + paths + "))"}, Delay: cellTimeout,
	})
	return func() {
		restoreCell()
		restoreSpeed()
	}
}

func errCellDown() error {
	return fail(http.StatusInternalServerError, "Unexpected API Error. <class 'nova.exception.NovaException'>")
}

func inWorkingCells(rows []*row[Server]) []*row[Server] {
	return slices.DeleteFunc(slices.Clone(rows), func(row *row[Server]) bool { return row.value.cellDown })
}
