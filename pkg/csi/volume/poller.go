package volume

import (
	"context"
	"time"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
	"github.com/moorline/moorline/pkg/poller"
)

// minPage and maxPage bound the shared list. What is awaited changed a moment ago, so it is on the
// first page by time of change, however large the project is.
const minPage, maxPage = 100, 1000

// reader polls one kind of Cinder resource at the pace that suits each operation.
type reader[T any] struct {
	*poller.Poller[T]
	get func(context.Context, string) (T, error)
}

func newReader[T any](
	interval time.Duration,
	list func(context.Context, cinder.PageRequest) (openstack.Page[T], error),
	get func(context.Context, string) (T, error),
	id func(T) string,
) reader[T] {
	return reader[T]{get: get, Poller: poller.New(poller.Options[T]{
		Interval: interval, Get: get, ID: id,
		List: func(ctx context.Context, waiters int) (poller.Page[T], error) {
			ctx = openstack.WithPriority(ctx, openstack.Polling)
			page, err := list(ctx, cinder.PageRequest{RecentFirst: true, Limit: min(max(2*waiters, minPage), maxPage)})
			return poller.Page[T]{Items: page.Items, Complete: page.Next == ""}, err
		},
	})}
}

func (r reader[T]) delay(op *operation) time.Duration {
	if op.awaiting == "" {
		return r.Soon()
	}
	return r.Backoff(time.Since(op.started))
}

// poll reads one resource when the operation's next read is due.
func (r reader[T]) poll(ctx context.Context, op *operation, id string) (T, error) {
	return r.Get(op.withPriority(ctx), id, r.delay(op))
}

// pollDeleted is poll for a resource that Cinder has agreed to delete. Only then is it enough that
// a complete list lacks it.
func (r reader[T]) pollDeleted(ctx context.Context, op *operation, id string) (item T, exists bool, err error) {
	err = r.Read(op.withPriority(ctx), r.delay(op),
		func(page poller.Page[T]) bool {
			item, exists = r.Find(page, id)
			return exists || page.Complete
		},
		func(ctx context.Context) (err error) {
			item, err = r.get(ctx, id)
			exists = err == nil
			return openstack.IgnoreNotFound(err)
		})
	return item, exists, err
}

// sleep waits until the operation's next read is due, for a read that cannot be shared.
func (r reader[T]) sleep(ctx context.Context, op *operation) error {
	select {
	case <-time.After(r.delay(op)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// withPriority keeps repeated reads from using up a rate limit, and from queueing behind new work.
func (op *operation) withPriority(ctx context.Context) context.Context {
	if op.awaiting == "" {
		return ctx
	}
	return openstack.WithPriority(ctx, openstack.Polling)
}
